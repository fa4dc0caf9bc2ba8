project('tiled', 'c', default_options: ['c_std=gnu11', 'buildtype=release', 'warning_level=1'])

keyway = dependency('keyway')

shared_module(
  'tiled',
  'tiled.c',
  name_prefix: '',
  dependencies: keyway,
  gnu_symbol_visibility: 'hidden',
  install: true,
  install_dir: keyway.get_variable('plugindir'),
)
