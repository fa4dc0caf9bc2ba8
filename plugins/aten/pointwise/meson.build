aten_sources += files(
  'composite.c',
  'elementary.c',
  'host.c',
  'operators.c',
  'rule.c',
  'slopes.c',
  'special.c',
)
