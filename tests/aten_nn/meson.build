suites += {
  'name': 'aten_nn',
  'sources': files(
    'test_fourier.c',
    'test_layers.c',
    'test_products.c',
    'test_recurrent.c',
    'test_refusals.c',
    'test_windows.c',
  ),
}
