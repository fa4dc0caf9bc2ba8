suites += {
  'name': 'functorch',
  'sources': files('derivatives.c', 'functions.c', 'layers.c', 'nesting.c', 'vmap.c'),
  'depends': per_sample_example,
}
