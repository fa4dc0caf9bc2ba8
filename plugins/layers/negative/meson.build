plugins += {'name': 'negative', 'sources': [files('negative.c'), lazy_bit], 'include_directories': lazy_include}
