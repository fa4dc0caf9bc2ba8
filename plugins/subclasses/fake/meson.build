plugins += {'name': 'fake', 'sources': files('convert.c', 'fake.c')}
