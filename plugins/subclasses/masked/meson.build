plugins += {'name': 'masked', 'sources': files('elements.c', 'plugin.c', 'reductions.c', 'tensor.c')}
