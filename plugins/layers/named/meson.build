plugins += {
  'name': 'named',
  'sources': [files('layer.c', 'names.c', 'operators.c', 'rules.c'), schema_table.process(schema_dir / 'named.schemas')],
}
