plugins += {'name': 'negative', 'sources': [files('negative.c'), lazy_bit]}
