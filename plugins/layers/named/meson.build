named_schemas = custom_target(
  input: '../../../plugin-api/aten/named.schemas',
  output: 'schemas.inc',
  command: [generate_wrappers, 'table', '@INPUT@'],
  capture: true,
)

plugins += {
  'name': 'named',
  'sources': [files('layer.c', 'names.c', 'operators.c', 'rules.c'), named_schemas],
  'include_directories': include_directories('.'),
}
