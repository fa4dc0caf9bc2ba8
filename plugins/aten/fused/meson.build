aten_sources += files(
  'map.c',
  'passes.c',
  'products.c',
)
