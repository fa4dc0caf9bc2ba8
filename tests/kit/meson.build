kit_tests = files(
  'dlpack.c',
  'print.c',
)

suites += {'name': 'kit', 'sources': kit_tests}
