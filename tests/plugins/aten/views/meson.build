suites += {
  'name': 'aten_views',
  'sources': files('control.c', 'copies.c', 'factories.c', 'variants.c', 'views.c'),
}
