# With `tools/python` of the build tree on PYTHONPATH, any Python from 3.11 on imports the package.
if not python.found()
  subdir_done()
endif
python_headers = python.dependency(include_type: 'system', required: false)
# Meson 1.0 finds the dependency even where the headers are not installed.
has_headers = python_headers.found() and cc.has_header('Python.h', dependencies: python_headers)
if not has_headers or python.language_version().version_compare('<3.11')
  assert(not get_option('python').enabled(), 'the package needs Python 3.11 or later, and its headers. On Debian or Ubuntu: apt install python3-dev')
  subdir_done()
endif

package_dir = python.get_install_dir(pure: false) / 'keyway'
to_library = '$ORIGIN/prefix' / get_option('libdir')

extension = shared_module(
  '_C',
  files(
    'extension/attention.c',
    'extension/autograd.c',
    'extension/boxes.c',
    'extension/data.c',
    'extension/dlpack.c',
    'extension/functions.c',
    'extension/guards.c',
    'extension/hooks.c',
    'extension/kernels.c',
    'extension/library.c',
    'extension/models.c',
    'extension/module.c',
    'extension/operator.c',
    'extension/services.c',
    'extension/tensor.c',
    'extension/text.c',
    'extension/transforms.c',
    'extension/values.c',
  ),
  name_prefix: '',
  name_suffix: 'abi3.so',
  dependencies: [keyway, python_headers.partial_dependency(compile_args: true, includes: true)],
  gnu_symbol_visibility: 'hidden',
  build_rpath: get_option('wheel') ? to_library : meson.project_build_root(), # It is loaded through a link.
  install: get_option('wheel'),
  install_dir: package_dir,
  install_rpath: to_library,
)

# `sudo meson install` runs this too. The folders are kept, as the user could not remove ones that root had made.
link_package = 'mkdir -p "$2" && find "$2" -type l -delete && cp -rsfT "$0" "$2" && ln -sr "$1" "$2"'
custom_target(
  output: 'keyway',
  input: extension,
  command: ['sh', '-c', link_package, meson.current_source_dir() / 'keyway', '@INPUT@', '@OUTPUT@'],
  build_always_stale: true,
  build_by_default: true,
)

if get_option('wheel')
  install_subdir('keyway', install_dir: package_dir, strip_directory: true)
  python.install_sources('_keyway_command.py', pure: false)
  custom_target(
    input: schemas + other_schemas,
    output: '_generated.pyi',
    command: [python, files('../generate/stubs.py'), '@INPUT@'],
    capture: true,
    install: true,
    install_dir: package_dir,
  )
endif
