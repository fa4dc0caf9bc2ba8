suites += {
  'name': 'cpu',
  'sources': files('fused.c', 'primitives.c', 'products.c', 'runtime.c', 'samples.c'),
}
