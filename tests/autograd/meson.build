suites += {
  'name': 'autograd',
  'sources': files('backward.c', 'extending.c', 'formulas.c', 'threads.c', 'writes.c'),
}
