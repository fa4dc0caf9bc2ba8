aten_sources += files(
  'arithmetic.c',
  'flow.c',
)
