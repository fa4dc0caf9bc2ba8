plugins += {'name': 'lazy', 'sources': files('memory.c', 'plugin.c', 'record.c', 'run.c'), 'dependencies': threads}
