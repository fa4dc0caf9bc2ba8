cpu_tests = files('narrow.c', 'samples.c')
suites += {
  'name': 'cpu',
  'sources': cpu_tests + files('compiled.c', 'decomposed.c', 'fourier.c', 'fused.c', 'functions.c', 'gradients.c', 'lanes.c', 'later_dtypes.c', 'moves.c', 'order.c', 'primitives.c', 'products.c', 'runtime.c', 'start.c'),
}

if cpu_loops.length() > 1
  subdir('emulated')
endif
