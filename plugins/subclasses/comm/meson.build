plugins += {'name': 'comm', 'sources': files('comm.c')}
