sparse_schemas = custom_target(
  input: '../../../plugin-api/aten/sparse.schemas',
  output: 'schemas.inc',
  command: [generate_wrappers, 'table', '@INPUT@'],
  capture: true,
)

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
  'sources': [sparse_sources, sparse_schemas],
  'c_args': '-fopenmp-simd',
  'include_directories': include_directories('.'),
}
