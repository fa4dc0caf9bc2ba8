if has_onednn
  suites += {'name': 'mkldnn', 'sources': files('checks.c', 'properties.c'), 'dependencies': openmp}
endif
