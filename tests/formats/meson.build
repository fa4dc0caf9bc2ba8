suites += {
  'name': 'formats',
  'sources': files(
    'builder.c',
    'devices.c',
    'inputs.c',
    'models.c',
    'refusals.c',
    'run.c',
    'sessions.c',
    'tensor_files.c',
  ),
  'dependencies': [jansson, dependency('libzip')],
  'depends': [keyway_command, run_model_example],
}
