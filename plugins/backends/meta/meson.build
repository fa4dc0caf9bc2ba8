plugins += {'name': 'meta', 'sources': files('memory.c', 'meta.c')}
