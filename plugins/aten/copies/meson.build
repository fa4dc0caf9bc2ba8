aten_sources += files(
  'assertions.c',
  'conversions.c',
  'copy.c',
)
