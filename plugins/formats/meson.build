formats_sources = size_arithmetic + files(
  'dtypes.c',
  'plugin.c',
  'inputs/assumptions.c',
  'inputs/check.c',
  'inputs/evaluate.c',
  'inputs/guards.c',
  'inputs/parse.c',
  'inputs/sizes.c',
  'inputs/sources.c',
  'pt2/archive.c',
  'pt2/arguments.c',
  'pt2/describe.c',
  'pt2/graph.c',
  'pt2/load.c',
  'pt2/package.c',
  'pt2/recode.c',
  'pt2/regions.c',
  'pt2/save.c',
  'pt2/save_graph.c',
  'pt2/stored.c',
  'pt2/weights.c',
  'pt2/zip_stream.c',
  'tensors/npy.c',
  'tensors/safetensors.c',
  'tensors/tensors.c',
)

formats_dependencies = [internal, shared, jansson, libdeflate, libzip]

plugins += {
  'name': 'formats',
  'sources': formats_sources,
  'include_directories': include_directories('.'),
  'dependencies': formats_dependencies,
}
