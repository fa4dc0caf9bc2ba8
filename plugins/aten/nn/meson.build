aten_sources += files(
  'attention.c',
  'batch_norm.c',
  'class_losses.c',
  'directions.c',
  'elementwise_losses.c',
  'gates.c',
  'group_norm.c',
  'layer_norm.c',
  'normalize.c',
  'recurrent.c',
  'softmax.c',
)
