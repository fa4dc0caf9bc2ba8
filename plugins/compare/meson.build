plugins += {'name': 'compare', 'sources': files('plugin.c', 'report.c', 'shrink.c', 'suspect.c'), 'dependencies': jansson}
