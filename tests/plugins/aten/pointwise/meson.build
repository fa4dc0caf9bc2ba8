suites += {'name': 'pointwise', 'sources': files('loops.c', 'rules.c', 'targets.c')}
