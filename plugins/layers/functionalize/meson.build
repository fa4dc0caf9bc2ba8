plugins += {
  'name': 'functionalize',
  'sources': files('boundary.c', 'contents.c', 'kernels.c', 'level.c', 'strides.c', 'wrappers.c'),
}
