project('acme', 'c', default_options: ['c_std=gnu11', 'buildtype=debugoptimized', 'warning_level=1'])

keyway = dependency('keyway')

shared_module(
  'acme',
  'acme.c',
  name_prefix: '',
  dependencies: keyway,
  gnu_symbol_visibility: 'hidden',
  install: true,
  install_dir: keyway.get_variable('plugindir'),
)
