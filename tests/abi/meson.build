# Only its soname is libkeyway's. Meson puts this folder on the tests' library path, where that file name would hide the real one.
next_library = shared_library(
  'next',
  'next_library.c',
  link_args: ['-Wl,-soname,libkeyway.so.' + abi_major, '-Wl,--version-script=' + meson.current_source_dir() / 'next_library.map'],
  dependencies: plugin_api,
  build_by_default: false,
)

other_versions = [
  shared_module('shorter', 'shorter.c', name_prefix: '', dependencies: keyway, build_by_default: false),
  shared_module('newer', 'newer.c', name_prefix: '', dependencies: keyway, build_by_default: false),
  shared_module(
    'too_new',
    'newer.c',
    name_prefix: '',
    c_args: '-DCALLS_NEW_FUNCTION',
    link_with: next_library,
    dependencies: plugin_api,
    build_by_default: false,
  ),
]

# check.py builds the frozen copy of this one.
abi_host = executable('host', 'host.c', dependencies: keyway, build_by_default: false)

suites += {'name': 'abi', 'sources': files('stored.c', 'versions.c'), 'depends': [keyway_command, other_versions, abi_host]}
