plugins += {'name': 'zerotensor', 'sources': [files('zerotensor.c'), lazy_route]}
