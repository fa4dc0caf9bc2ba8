suites += {
  'name': 'aten_nn',
  'sources': files('fourier.c', 'layers.c', 'products.c', 'refusals.c', 'windows.c'),
}
