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
subdir('cpu')
subdir('autocast')
subdir('training')
subdir('core')
subdir('loader')
subdir('abi')
subdir('nested')
subdir('distributed')
subdir('sparse')
subdir('quantized')
subdir('mkldnn')
subdir('command')
subdir('formats')
subdir('functorch')
subdir('kit')
subdir('vendor')
subdir('hooks')
subdir('gpu')
subdir('conform')
subdir('layers')
subdir('meta')
subdir('optimize')
subdir('random')
subdir('aten_nn')
subdir('aten_indexing')
subdir('aten_views')
subdir('pointwise')
subdir('tracing')
subdir('autograd')
subdir('bridge')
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
    dependencies: [is_plain ? [keyway, threads] : support, suite.get('dependencies', [])],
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
    timeout: 600,
  )
endforeach
