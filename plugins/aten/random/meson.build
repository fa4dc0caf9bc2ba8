aten_sources += files(
  'counts.c',
  'distributions.c',
  'dropout.c',
  'factories.c',
  'generator.c',
  'multinomial.c',
  'stream.c',
)
