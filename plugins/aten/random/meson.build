aten_sources += files(
  'distributions.c',
  'dropout.c',
  'factories.c',
  'generator.c',
  'multinomial.c',
  'stream.c',
)
