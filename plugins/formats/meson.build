formats_sources = files(
  'dtypes.c',
  'plugin.c',
  'model/inputs.c',
  'model/model.c',
  'model/session.c',
  'model/writes.c',
  'pt2/archive.c',
  'pt2/arguments.c',
  'pt2/graph.c',
  'pt2/input_rules.c',
  'pt2/load.c',
  'pt2/save.c',
  'pt2/save_graph.c',
  'pt2/weights.c',
  'tensors/npy.c',
  'tensors/safetensors.c',
  'tensors/tensors.c',
)

plugins += {
  'name': 'formats',
  'sources': formats_sources,
  'include_directories': include_directories('.'),
  'dependencies': [io, jansson, dependency('libzip')],
}
