plugins += {'name': 'conjugate', 'sources': [files('conjugate.c'), lazy_bit]}
