suites += {'name': 'meta', 'sources': files('meta.c')}
