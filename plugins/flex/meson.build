plugins += {'name': 'flex', 'sources': files('capture.c', 'plugin.c', 'tiles.c')}
