aten_sources += files(
  'map.c',
  'products.c',
)
