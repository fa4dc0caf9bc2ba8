schemas = files(
  'aten/control.schemas',
  'aten/copies.schemas',
  'aten/factories.schemas',
  'aten/fused.schemas',
  'aten/indexing.schemas',
  'aten/libraries.schemas',
  'aten/linalg.schemas',
  'aten/lists.schemas',
  'aten/lowbit.schemas',
  'aten/movement.schemas',
  'aten/nn.schemas',
  'aten/pointwise.schemas',
  'aten/primitives.schemas',
  'aten/random.schemas',
  'aten/reductions.schemas',
  'aten/synonyms.schemas',
  'aten/variants.schemas',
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
  exclude_files: ['meson.build', 'version.h.in'],
)
subdir('installed/keyway')

# All that Keyway's own plugins may see.
plugin_api = declare_dependency(include_directories: ['include', 'internal', 'kit'], sources: ops_h)

# Helpers on the public API that are linked into the loader, plugins and tools, so they are no part of the ABI. Each
# takes only the objects that it calls, and names inih or jansson if they need it.
internal_archive = static_library(
  'internal',
  'internal/arena.c',
  'internal/hash_map.c',
  'internal/io/case_json.c',
  'internal/io/file.c',
  'internal/io/ini_file.c',
  'internal/io/json.c',
  'internal/io/json_parse.c',
  'internal/io/late_library.c',
  'internal/io/printable.c',
  'internal/io/replace.c',
  'internal/io/text_file.c',
  'internal/io/text_stream.c',
  'internal/io/trust.c',
  'kit/graph/aliases.c',
  'kit/graph/draft.c',
  'kit/graph/effects.c',
  'kit/graph/match.c',
  'kit/graph/uses.c',
  dependencies: [plugin_api, inih.partial_dependency(compile_args: true), jansson.partial_dependency(compile_args: true)],
  gnu_symbol_visibility: 'hidden',
)
internal = declare_dependency(link_with: internal_archive)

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
  'kit/device/products.c',
  'kit/device/streams.c',
  'kit/device/transfer.c',
  'kit/dlpack.c',
  'kit/ffi.c',
  'kit/formats.c',
  'kit/graph/graph.c',
  'kit/host.c',
  'kit/inlines.c',
  'kit/overlap.c',
  'kit/print.c',
  'kit/programs.c',
  'kit/promotion.c',
  'kit/results.c',
  'kit/services.c',
  'kit/strides.c',
)
