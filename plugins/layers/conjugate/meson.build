plugins += {'name': 'conjugate', 'sources': [files('conjugate.c'), lazy_bit], 'include_directories': lazy_include}
