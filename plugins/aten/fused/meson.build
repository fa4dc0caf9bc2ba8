aten_sources += files(
  'lowbit.c',
  'map.c',
  'passes.c',
  'products.c',
)
