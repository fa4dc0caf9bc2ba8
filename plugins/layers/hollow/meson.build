plugins += {'name': 'hollow', 'sources': files('hollow.c')}
