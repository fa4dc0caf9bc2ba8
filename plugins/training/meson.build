plugins += {'name': 'training', 'sources': files('optimizers.c', 'parameters.c', 'plugin.c')}
