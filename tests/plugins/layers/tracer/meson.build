suites += {
  'name': 'tracing',
  'sources': files('aot.c', 'functionalize.c', 'graphs.c', 'nesting.c', 'order.c'),
  'depends': keyway_command,
}
