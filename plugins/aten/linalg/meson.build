aten_sources += files(
  'contractions.c',
  'einsum.c',
  'factors.c',
  'fourier.c',
  'functions.c',
  'matmul.c',
  'products.c',
  'rare_products.c',
  'solvers.c',
  'spectra.c',
)
