loader_sources = files(
  'config.c',
  'discover.c',
  'elf.c',
  'key_settings.c',
  'plugins.c',
  'process.c',
  'start.c',
)

loader_dependencies = [internal, inih, dependency('dl')]

# The way from the library's directory up to the install prefix, so that an installed tree can move.
to_prefix = []
foreach part : get_option('libdir').split('/')
  to_prefix += '..'
endforeach

loader_args = [
  '-DLIBDIR_TO_PREFIX="@0@"'.format('/'.join(to_prefix)),
  '-DKEYWAY_VERSION="@0@"'.format(meson.project_version()),
]
