project(
  'keyway',
  'c',
  version: '1.1.0',
  meson_version: '>=0.63',
  default_options: ['c_std=gnu11', 'debug=false', 'optimization=2', 'warning_level=2', 'libdir=lib', 'pkgconfig.relocatable=true'],
)

# The release's major and minor numbers are those of the ABI.
abi_major = meson.project_version().split('.')[0]
abi_minor = meson.project_version().split('.')[1]

cc = meson.get_compiler('c')
add_project_arguments(
  '-D_GNU_SOURCE',
  '-fno-plt',
  '-fno-semantic-interposition',
  '-fwrapv',
  '-Wno-missing-field-initializers', # Rows of tables leave their last columns out.
  language: 'c',
)

if cc.get_id() == 'clang'
  # Conditions in loops are joined by & and |, which keeps branches out of them.
  add_project_arguments('-Wno-bitwise-conditional-parentheses', '-Wno-bitwise-instead-of-logical', language: 'c')
endif

libm = cc.find_library('m')
threads = dependency('threads')
inih = dependency('inih', required: false)
jansson = dependency('jansson', required: false)
libdeflate = dependency('libdeflate', required: false)
libzip = dependency('libzip', required: false)
openmp = dependency('openmp', required: false)

# One message names all that is missing.
is_installed = {
  'libdeflate-dev': libdeflate.found(),
  'libdlpack-dev': cc.has_header('dlpack/dlpack.h'),
  'libinih-dev': inih.found(),
  'libjansson-dev': jansson.found(),
  'libomp-dev': openmp.found(),
  'libzip-dev': libzip.found(),
}
missing = []
foreach package, found : is_installed
  missing += found ? [] : package
endforeach
if missing.length() > 0
  error('Keyway needs libraries that pkg-config and the compiler cannot find. On Debian or Ubuntu: apt install pkg-config', ' '.join(missing))
endif

# A wheel holds the whole prefix inside the Python package.
python = import('python').find_installation(required: get_option('python'))
install_dirs = {}
foreach name : ['bindir', 'datadir', 'includedir', 'libdir', 'mandir']
  dir = get_option(name)
  if get_option('wheel')
    dir = python.get_install_dir(pure: false) / 'keyway/prefix' / dir
  endif
  install_dirs += {name: dir}
endforeach

subdir('plugin-api')
subdir('core')
subdir('loader')

symbol_versions = configure_file(input: 'loader/symbols.map.in', output: 'symbols.map', configuration: {'VERSION': meson.project_version()})

# A call runs through many short functions, which are fetched faster from the start of a cache line. It reads back
# what it has just stored, and a vector load of several stores stalls the processor.
call_path_args = ['-falign-functions=64', '-fno-tree-slp-vectorize']

libkeyway = shared_library(
  'keyway',
  core_sources + loader_sources + kit_sources,
  c_args: loader_args + ['-DKW_BUILDING_LIBRARY'] + call_path_args,
  link_args: ['-Wl,-Bsymbolic-functions', '-Wl,-z,nodelete', '-Wl,--version-script=' + meson.current_build_dir() / 'symbols.map'],
  link_depends: symbol_versions,
  dependencies: [plugin_api, libm, threads] + loader_dependencies,
  gnu_symbol_visibility: 'hidden',
  soversion: abi_major,
  install: true,
  install_dir: install_dirs['libdir'],
)
keyway = declare_dependency(link_with: libkeyway, dependencies: [plugin_api, libm])

example_dir = install_dirs['datadir'] / 'keyway' / 'examples'

description = 'PyTorch\'s dispatcher as a small C library'
if get_option('wheel')
  configure_file(
    input: 'tools/python/keyway.pc.in',
    output: 'keyway.pc',
    configuration: {'DESCRIPTION': description, 'VERSION': meson.project_version(), 'MAJOR': abi_major},
    install_dir: install_dirs['libdir'] / 'pkgconfig',
  )
else
  import('pkgconfig').generate(
    name: 'keyway',
    description: description,
    libraries: [libkeyway, '-Wl,-rpath,${libdir}'],
    variables: ['plugindir=${libdir}/keyway', 'exampledir=${prefix}' / example_dir],
  )
endif

subdir('plugins')

# The library looks for plugins in `keyway` beside itself, in the build tree as in an installed one.
plugin_dir = custom_target(output: 'keyway', command: ['ln', '-sfn', 'plugins', '@OUTPUT@'], build_by_default: true)

install_data('README.md', install_dir: install_dirs['datadir'] / 'doc/keyway')
install_subdir('docs', install_dir: install_dirs['datadir'] / 'doc/keyway')

subdir('tools')
subdir('tests')

custom_target(
  output: 'names.checked',
  input: [plugin_modules, keyway_command],
  command: [find_program('tools/generate/check_names.py'), '@INPUT@'],
  capture: true,
  build_by_default: true,
)
