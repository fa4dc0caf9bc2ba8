plugins += {'name': 'logging', 'sources': files('logging.c')}
