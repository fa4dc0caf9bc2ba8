aten_sources += files(
  'constant.c',
  'ranges.c',
  'tables.c',
)
