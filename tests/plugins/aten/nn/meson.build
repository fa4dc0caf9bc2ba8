suites += {
  'name': 'aten_nn',
  'sources': files('fourier.c', 'layers.c', 'products.c', 'recurrent.c', 'refusals.c', 'windows.c'),
}
