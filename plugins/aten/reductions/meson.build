aten_sources += files(
  'moments.c',
  'norms.c',
  'reduce.c',
  'scan.c',
  'search.c',
  'sort.c',
  'truth.c',
)
