aten_sources += files(
  'adaptive.c',
  'affine_grid.c',
  'conv_layers.c',
  'convolution.c',
  'grid_sample.c',
  'pooling.c',
  'taps.c',
  'upsample.c',
  'window.c',
  'winners.c',
)
