schemas = files(
  'aten/control.schemas',
  'aten/copies.schemas',
  'aten/factories.schemas',
  'aten/indexing.schemas',
  'aten/linalg.schemas',
  'aten/movement.schemas',
  'aten/nn.schemas',
  'aten/pointwise.schemas',
  'aten/primitives.schemas',
  'aten/random.schemas',
  'aten/reductions.schemas',
  'aten/synonyms.schemas',
  'aten/views.schemas',
  'aten/windows.schemas',
)

# Operators that a plugin other than `aten` defines. They get wrappers too.
other_schemas = files(
  'aten/collectives.schemas',
  'aten/mkldnn.schemas',
  'aten/named.schemas',
  'aten/nested.schemas',
  'aten/quantized.schemas',
  'aten/sparse.schemas',
)

generate_wrappers = find_program('../tools/generate/wrappers.py')
header_dir = install_dirs['includedir'] / 'keyway'
subdir('include/keyway')
install_subdir(
  'include/keyway',
  install_dir: install_dirs['includedir'],
  exclude_directories: 'private',
  exclude_files: ['meson.build', 'version.h.in'],
)
custom_target(
  'installed ops.h',
  input: schemas + other_schemas,
  output: 'ops.h',
  command: [generate_wrappers, 'public-header', '@INPUT@'],
  capture: true,
  install: true,
  install_dir: header_dir,
)

# All that a plugin may see.
plugin_api = declare_dependency(include_directories: 'include', sources: ops_h)

# Files, libraries, INI and JSON, on the public API. It is linked into the loader, plugins and the command, so it is
# no part of the ABI. Each takes only the objects that it calls, and names inih or jansson if they need it.
io_archive = static_library(
  'io',
  'io/file.c',
  'io/ini_file.c',
  'io/json.c',
  'io/json_parse.c',
  'io/late_library.c',
  'io/printable.c',
  'io/replace.c',
  'io/text_file.c',
  'io/text_stream.c',
  'io/trust.c',
  dependencies: [plugin_api, inih.partial_dependency(compile_args: true), jansson.partial_dependency(compile_args: true)],
  gnu_symbol_visibility: 'hidden',
)
io = declare_dependency(link_with: io_archive, include_directories: '.')

kit_sources = files(
  'kit/dense.c',
  'kit/device/backend.c',
  'kit/device/cache.c',
  'kit/device/devices.c',
  'kit/device/events.c',
  'kit/device/fallback.c',
  'kit/device/mirror.c',
  'kit/device/narrow.c',
  'kit/device/pinned.c',
  'kit/device/streams.c',
  'kit/device/transfer.c',
  'kit/dlpack.c',
  'kit/host.c',
  'kit/optimizers.c',
  'kit/overlap.c',
  'kit/parameters.c',
  'kit/print.c',
  'kit/programs.c',
  'kit/promotion.c',
  'kit/strides.c',
)
