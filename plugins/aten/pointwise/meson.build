aten_sources += files(
  'composite.c',
  'operators.c',
  'rule.c',
  'special.c',
)
