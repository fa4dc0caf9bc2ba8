subdir('fuzz')
subdir('installs')

criterion = dependency('criterion', required: get_option('tests'))
if not criterion.found()
  subdir_done()
endif

support = declare_dependency(
  link_with: static_library('support', 'support/support.c', dependencies: [keyway, criterion]),
  include_directories: 'support',
  dependencies: [keyway, criterion, threads],
)

# Each folder adds rows to `suites`: a name, sources, and optionally c_args, dependencies and depends. A `plain`
# one is a program of its own, without Criterion.
suites = []

# These follow the source tree. `vendor` holds the device kit, the templates and the example backend together.
subdir('core')
subdir('loader')
subdir('kit')
subdir('plugins/aten/indexing')
subdir('plugins/aten/nn')
subdir('plugins/aten/pointwise')
subdir('plugins/aten/random')
subdir('plugins/aten/views')
subdir('plugins/backends/cpu')
subdir('plugins/backends/gpu')
subdir('plugins/backends/meta')
subdir('plugins/layouts/mkldnn')
subdir('plugins/layouts/nested')
subdir('plugins/layouts/quantized')
subdir('plugins/layouts/sparse')
subdir('plugins/formats')
subdir('plugins/compiler')
subdir('plugins/backends/lazy')
subdir('plugins/layers')
subdir('plugins/layers/autocast')
subdir('plugins/layers/autograd')
subdir('plugins/layers/functorch')
subdir('plugins/layers/hooks')
subdir('plugins/layers/tracer')
subdir('plugins/mpi')
subdir('plugins/text')
subdir('plugins/training')
subdir('vendor')
subdir('tools/bridge')
subdir('tools/command')
subdir('tools/conform')

# These test the whole.
subdir('abi')
subdir('faults')
subdir('properties')

# Tests see no configuration and no plugins but the build's own.
test_env = environment({
  'KEYWAY_CONFIG': '',
  'KEYWAY_PLUGIN_PATH': '',
  'XDG_CACHE_HOME': meson.current_build_dir() / 'cache',
  'XDG_CONFIG_HOME': meson.current_build_dir(),
  'XDG_CONFIG_DIRS': meson.current_build_dir(),
  # GCC 12's sanitizer takes a thread-local block that lies 16 bytes into a page for one of glibc 2.19, reads its bounds
  # from the bytes before it, and crashes as it looks there for leaks. One test loads a second copy of the library.
  'ASAN_OPTIONS': 'abort_on_error=1:allocator_may_return_null=1:intercept_tls_get_addr=0:detect_odr_violation=0',
  'LSAN_OPTIONS': 'print_suppressions=0:suppressions=' + meson.current_source_dir() / 'leaks.supp',
  'UBSAN_OPTIONS': 'halt_on_error=1:abort_on_error=1',
})

foreach suite : suites
  is_plain = suite.get('plain', false)
  program = executable(
    'test_' + suite['name'],
    suite['sources'],
    c_args: [
      '-DBUILD_DIR="@0@"'.format(meson.project_build_root()),
      '-DSOURCE_DIR="@0@"'.format(meson.project_source_root()),
      suite.get('c_args', []),
    ],
    dependencies: [suite.get('dependencies', []), is_plain ? [keyway, threads] : support],
    override_options: ['optimization=0'],
    build_by_default: false,
  )
  test(
    suite['name'],
    program,
    args: is_plain ? [] : ['--tap=-'],
    protocol: 'tap',
    env: test_env,
    depends: [plugin_modules, plugin_dir, suite.get('depends', [])],
    timeout: 1200,
  )
endforeach
