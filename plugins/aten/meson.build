aten_schemas = custom_target(
  input: schemas,
  output: 'schemas.inc',
  command: [generate_wrappers, 'table', '@INPUT@'],
  capture: true,
)

aten_sources = files(
  'brief.c',
  'make.c',
  'map.c',
  'plugin.c',
)
subdir('control')
subdir('copies')
subdir('factories')
subdir('fused')
subdir('indexing')
subdir('pointwise')
subdir('libraries')
subdir('linalg')
subdir('movement')
subdir('nn')
subdir('reductions')
subdir('random')
subdir('variants')
subdir('views')
subdir('windows')

plugins += {'name': 'aten', 'sources': [aten_sources, aten_schemas], 'include_directories': include_directories('.')}
