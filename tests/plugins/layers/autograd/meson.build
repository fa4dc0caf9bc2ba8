suites += {
  'name': 'autograd',
  'sources': files('backward.c', 'configuration.c', 'extending.c', 'formulas.c', 'threads.c', 'writes.c'),
}
