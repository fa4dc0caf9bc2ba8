project('sim', 'c', default_options: ['c_std=gnu11', 'buildtype=release', 'warning_level=1'])

keyway = dependency('keyway')

shared_module(
  'sim',
  'arithmetic.c',
  'primitives.c',
  'runtime.c',
  name_prefix: '',
  c_args: '-fwrapv',
  dependencies: [keyway, dependency('threads'), meson.get_compiler('c').find_library('m')],
  gnu_symbol_visibility: 'hidden',
  install: true,
  install_dir: keyway.get_variable('plugindir'),
)
