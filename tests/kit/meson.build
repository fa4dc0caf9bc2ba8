suites += [
  {'name': 'kit', 'sources': files('dlpack.c', 'print.c')},
  {'name': 'training', 'sources': files('training.c'), 'depends': train_digits_example},
]
