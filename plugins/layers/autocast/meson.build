plugins += {'name': 'autocast', 'sources': files('cache.c', 'layer.c', 'policies.c', 'regions.c')}
