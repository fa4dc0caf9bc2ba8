quantized_sources = files(
  'affine.c',
  'construct.c',
  'cpu/kernels.c',
  'cpu/tiles.c',
  'decomposed.c',
  'plugin.c',
  'products.c',
  'rearrange.c',
  'tensor.c',
)

plugins += {
  'name': 'quantized',
  'sources': [quantized_sources, schema_table.process(schema_dir / 'quantized.schemas')],
  'include_directories': include_directories('.'),
  # Neither errno nor the floating-point exception flags are ever read, and keeping them stops vectorizing.
  'c_args': ['-fopenmp-simd', '-fno-math-errno', '-fno-trapping-math'],
}
