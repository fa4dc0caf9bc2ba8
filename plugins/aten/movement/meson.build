aten_sources += files(
  'arrays.c',
  'join.c',
  'pad.c',
  'repeat.c',
  'shuffle.c',
  'triangle.c',
  'view_scatter.c',
)
