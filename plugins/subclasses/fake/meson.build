plugins += {'name': 'fake', 'sources': files('constants.c', 'convert.c', 'fake.c')}
