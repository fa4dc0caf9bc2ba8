sparse_sources = files(
  'access.c',
  'arithmetic.c',
  'construct.c',
  'copies.c',
  'cpu.c',
  'derivatives.c',
  'entries.c',
  'plugin.c',
  'products.c',
  'reductions.c',
)

plugins += {
  'name': 'sparse',
  'sources': [sparse_sources, schema_table.process(schema_dir / 'sparse.schemas')],
  'c_args': '-fopenmp-simd',
}
