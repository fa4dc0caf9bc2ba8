# Only the header is needed here: the libraries are opened at first use.
if cc.has_header('fftw3.h')
  plugins += {'name': 'fftw', 'sources': files('kernels.c', 'plans.c'), 'dependencies': [threads, dependency('dl')]}
endif
