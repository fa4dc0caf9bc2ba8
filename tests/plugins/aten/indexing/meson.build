suites += {
  'name': 'aten_indexing',
  'sources': files('indexing.c', 'movement.c', 'reductions.c', 'shapes.c'),
}
