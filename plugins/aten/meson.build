aten_schemas = custom_target(
  input: schemas,
  output: 'schemas.inc',
  command: [generate_wrappers, 'table', '@INPUT@'],
  capture: true,
)

aten_sources = files(
  'map.c',
  'plugin.c',
)

plugins += {'name': 'aten', 'sources': [aten_sources, aten_schemas], 'include_directories': include_directories('.')}
