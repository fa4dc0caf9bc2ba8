aten_sources += files(
  'einsum.c',
  'fourier.c',
  'matmul.c',
  'products.c',
)
