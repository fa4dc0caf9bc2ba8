nested_sources = files(
  'attention.c',
  'convert.c',
  'jagged.c',
  'on_values.c',
  'plugin.c',
  'reductions.c',
)

plugins += {'name': 'nested', 'sources': [nested_sources, schema_table.process(schema_dir / 'nested.schemas')]}
