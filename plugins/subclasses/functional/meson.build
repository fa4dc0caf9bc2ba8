plugins += {'name': 'functional', 'sources': files('functional.c')}
