plugins += {'name': 'zerotensor', 'sources': [files('zerotensor.c'), lazy_route], 'include_directories': lazy_include}
