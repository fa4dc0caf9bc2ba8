plugins += {'name': 'training', 'sources': files('checkpoints.c', 'optimizers.c', 'parameters.c', 'plugin.c')}
