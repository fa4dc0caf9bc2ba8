suites += {'name': 'nested', 'sources': files('flex.c', 'jagged.c')}
