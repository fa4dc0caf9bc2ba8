project('acme', 'c', default_options: ['c_std=gnu11', 'buildtype=debugoptimized', 'warning_level=1'])

keyway = dependency('keyway')

plugin_dir = keyway.get_variable('plugindir', default_value: get_option('libdir') / 'keyway')
if get_option('wheel')
  plugin_dir = import('python').find_installation(pure: false).get_install_dir() / 'keyway_plugins'
endif

shared_module(
  'acme',
  'acme.c',
  name_prefix: '',
  dependencies: keyway,
  gnu_symbol_visibility: 'hidden',
  install: true,
  install_dir: plugin_dir,
)
