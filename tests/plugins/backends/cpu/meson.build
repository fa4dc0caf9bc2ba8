suites += {
  'name': 'cpu',
  'sources': files('compiled.c', 'decomposed.c', 'fourier.c', 'fused.c', 'functions.c', 'gradients.c', 'lanes.c', 'later_dtypes.c', 'moves.c', 'order.c', 'primitives.c', 'products.c', 'runtime.c', 'samples.c'),
}
