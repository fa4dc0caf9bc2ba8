# `keyway/` has no meson.build of its own, as its build directory would take the program's name.
command_sources = files(
  'keyway/main.c',
  'keyway/options.c',
)

keyway_command = executable(
  'keyway',
  command_sources,
  include_directories: 'keyway',
  dependencies: [keyway, jansson],
  install: true,
  install_rpath: '$ORIGIN/..' / get_option('libdir'),
)
