aten_sources += files(
  'contractions.c',
  'einsum.c',
  'fourier.c',
  'matmul.c',
  'products.c',
  'spectra.c',
)
