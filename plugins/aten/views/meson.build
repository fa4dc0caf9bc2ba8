aten_sources += files(
  'axes.c',
  'queries.c',
  'reinterpret.c',
  'reshape.c',
  'slices.c',
)
