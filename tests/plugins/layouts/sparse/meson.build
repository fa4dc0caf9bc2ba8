suites += {
  'name': 'sparse',
  'sources': files('checks.c', 'gradients.c', 'properties.c'),
  'depends': pagerank_example,
}
