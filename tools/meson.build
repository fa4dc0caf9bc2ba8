# `keyway/` has no meson.build of its own, as its build directory would take the program's name.
case_sources = files(
  'keyway/cases/gradients.c',
  'keyway/cases/read.c',
  'keyway/cases/run.c',
  'keyway/cases/subclasses.c',
  'keyway/cases/tracing.c',
  'keyway/cases/transforms.c',
  'keyway/cases/wrappers.c',
  'keyway/cases/write.c',
  'keyway/json.c',
)

# These draw a call of any operator.
draw_sources = files(
  'keyway/conform/arguments.c',
  'keyway/conform/hints.c',
  'keyway/conform/hints/indexing.c',
  'keyway/conform/hints/layers.c',
  'keyway/conform/hints/own.c',
  'keyway/conform/hints/products.c',
  'keyway/conform/hints/shapes.c',
  'keyway/conform/hints/windows.c',
  'keyway/conform/sizes.c',
  'keyway/conform/tensors.c',
  'keyway/words.c',
)
command_include = include_directories('keyway')

command_sources = case_sources + draw_sources + files(
  'keyway/bench.c',
  'keyway/command_line.c',
  'keyway/conform/collectives.c',
  'keyway/conform/compare.c',
  'keyway/conform/conform.c',
  'keyway/conform/graphs.c',
  'keyway/conform/plan.c',
  'keyway/conform/process.c',
  'keyway/conform/reports.c',
  'keyway/conform/runtime.c',
  'keyway/conform/supervisor.c',
  'keyway/conform/waivers.c',
  'keyway/conform/worker.c',
  'keyway/coverage.c',
  'keyway/devices.c',
  'keyway/explain/explain.c',
  'keyway/explain/key_set.c',
  'keyway/embed.c',
  'keyway/generate.c',
  'keyway/inspect.c',
  'keyway/keys.c',
  'keyway/main.c',
  'keyway/ops.c',
  'keyway/options.c',
  'keyway/output.c',
  'keyway/plugins.c',
  'keyway/profile/record.c',
  'keyway/profile/trace.c',
  'keyway/destinations.c',
  'keyway/quantize.c',
  'keyway/replay.c',
  'keyway/report.c',
  'keyway/resolve.c',
  'keyway/run/fallbacks.c',
  'keyway/run/inputs.c',
  'keyway/run/outputs.c',
  'keyway/run/run.c',
  'keyway/scaffold/new_backend.c',
  'keyway/scaffold/new_layer.c',
  'keyway/scaffold/project.c',
  'keyway/trace.c',
)

command_sources += custom_target(
  input: files('templates/backend.c', 'templates/layer.c', 'templates/meson.build', 'templates/meson_options.txt', 'templates/wheel.toml'),
  output: 'templates.c',
  command: [find_program('generate/embed.py'), '@INPUT@'],
  capture: true,
)

keyway_command = executable(
  'keyway',
  command_sources,
  include_directories: command_include,
  implicit_include_directories: false, # Or <keyway/...> would find the command's own headers.
  dependencies: [keyway, internal, threads, inih, jansson],
  install: true,
  install_dir: install_dirs['bindir'],
  build_rpath: '$ORIGIN/..' / get_option('libdir'), # A wheel is packed from the build tree.
  install_rpath: '$ORIGIN/..' / get_option('libdir'),
)

# The man page is made of the command's own help, so the command must run here.
if not meson.is_cross_build()
  custom_target(
    input: 'keyway/keyway.1.in',
    output: 'keyway.1',
    command: [find_program('generate/man_page.py'), '@INPUT@', keyway_command],
    capture: true,
    install: true,
    install_dir: install_dirs['mandir'] / 'man1',
  )
endif

if get_option('wheel')
  install_subdir('keyway_export', install_dir: python.get_install_dir(pure: false), exclude_directories: '__pycache__')
else
  install_subdir('keyway_export', install_dir: install_dirs['datadir'] / 'keyway', exclude_directories: '__pycache__')
  install_data('export_model.py', rename: 'keyway-export', install_dir: install_dirs['bindir'], install_mode: 'rwxr-xr-x')
endif

subdir('cmake')
subdir('examples')
subdir('bench')
subdir('python')
