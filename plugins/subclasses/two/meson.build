plugins += {'name': 'two', 'sources': files('two.c')}
