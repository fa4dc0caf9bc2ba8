aten_sources += files(
  'join.c',
  'pad.c',
  'repeat.c',
  'shuffle.c',
  'triangle.c',
  'view_scatter.c',
)
