suites += {
  'name': 'quantized',
  'sources': files('products.c', 'tensors.c'),
  'depends': keyway_command,
}
