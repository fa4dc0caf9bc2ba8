suites += {
  'name': 'cpu',
  'sources': files('fused.c', 'lanes.c', 'moves.c', 'primitives.c', 'products.c', 'runtime.c', 'samples.c'),
}
