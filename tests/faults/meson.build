# Plain programs, as they replace the allocator, fork or run under the thread sanitizer. Each prints TAP.
late_plugin = shared_library('late', '../../tools/templates/backend.c', name_prefix: '', dependencies: keyway, build_by_default: false)

narrow_model = custom_target(
  input: '../../tools/examples/digits/model.pt2',
  output: 'int4.pt2',
  command: [keyway_command, 'quantize', '@INPUT@', '--weights', 'int4', '-o', '@OUTPUT@'],
  depends: [plugin_modules, plugin_dir],
)

jobs = files('flaky.c', 'inject.c', 'jobs.c')
suites += [
  {'name': 'faults', 'sources': files('heap.c', 'sweep.c') + jobs, 'plain': true, 'depends': [late_plugin, narrow_model]},
  {'name': 'growth', 'sources': files('growth.c', 'heap.c') + jobs, 'plain': true, 'depends': narrow_model},
  {'name': 'threads', 'sources': files('threads.c') + jobs, 'plain': true, 'depends': [late_plugin, narrow_model, samples]},
]

# Only `tests/instrumented threads` runs it.
executable(
  'teams',
  'teams.c',
  c_args: '-DBUILD_DIR="@0@"'.format(meson.project_build_root()),
  dependencies: [keyway, threads],
  export_dynamic: true,
  build_by_default: false,
)
