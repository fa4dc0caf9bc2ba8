suites += {'name': 'training', 'sources': files('training.c'), 'depends': train_digits_example}
