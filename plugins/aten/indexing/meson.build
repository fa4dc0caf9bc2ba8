aten_sources += files(
  'advanced.c',
  'elements.c',
  'embedding.c',
  'indices.c',
  'masks.c',
  'scatters.c',
  'slices.c',
)
