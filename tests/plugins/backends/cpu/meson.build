suites += {
  'name': 'cpu',
  'sources': files('compiled.c', 'decomposed.c', 'fused.c', 'lanes.c', 'later_dtypes.c', 'moves.c', 'primitives.c', 'products.c', 'runtime.c', 'samples.c'),
}
