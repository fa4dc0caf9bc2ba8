suites += {
  'name': 'formats',
  'sources': files(
    'archives.c',
    'builder.c',
    'devices.c',
    'embedding.c',
    'inputs.c',
    'limits.c',
    'models.c',
    'refusals.c',
    'run.c',
    'sessions.c',
    'tensor_files.c',
    'writers.c',
  ),
  'dependencies': [jansson, libzip],
  'depends': [keyway_command, run_model_example],
}
