suites += {'name': 'random', 'sources': files('distributions.c', 'generator.c')}
