formats_sources = files(
  'dtypes.c',
  'plugin.c',
  'model/guards.c',
  'model/inputs.c',
  'model/model.c',
  'model/session.c',
  'model/writes.c',
  'optimize/folding.c',
  'optimize/optimizer.c',
  'optimize/partition.c',
  'optimize/plan.c',
  'pt2/archive.c',
  'pt2/arguments.c',
  'pt2/graph.c',
  'pt2/input_rules.c',
  'pt2/load.c',
  'pt2/save.c',
  'pt2/save_graph.c',
  'pt2/weights.c',
  'pt2/zip_stream.c',
  'tensors/npy.c',
  'tensors/safetensors.c',
  'tensors/tensors.c',
)

formats_dependencies = [io, jansson, libzip]

plugins += {
  'name': 'formats',
  'sources': formats_sources,
  'include_directories': include_directories('.'),
  'dependencies': formats_dependencies,
}
