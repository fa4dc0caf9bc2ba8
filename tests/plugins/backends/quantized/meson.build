suites += {
  'name': 'quantized',
  'sources': files('flow.c', 'products.c', 'tensors.c'),
  'depends': keyway_command,
}
