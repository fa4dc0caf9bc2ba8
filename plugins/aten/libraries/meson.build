aten_sources += files(
  'affine.c',
  'boxes.c',
)
