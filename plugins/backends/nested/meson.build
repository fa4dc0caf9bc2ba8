nested_schemas = custom_target(
  input: '../../../plugin-api/aten/nested.schemas',
  output: 'schemas.inc',
  command: [generate_wrappers, 'table', '@INPUT@'],
  capture: true,
)

nested_sources = files(
  'attention.c',
  'convert.c',
  'jagged.c',
  'on_values.c',
  'plugin.c',
  'reductions.c',
)

plugins += {'name': 'nested', 'sources': [nested_sources, nested_schemas], 'include_directories': include_directories('.')}
