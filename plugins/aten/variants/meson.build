aten_sources += files(
  'counterparts.c',
  'derived.c',
  'synonyms.c',
)
