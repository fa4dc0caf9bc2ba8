aten_sources += size_arithmetic + files(
  'arithmetic.c',
  'flow.c',
  'slices.c',
)
