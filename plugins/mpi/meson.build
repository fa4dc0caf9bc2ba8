collectives_schemas = custom_target(
  input: '../../plugin-api/aten/collectives.schemas',
  output: 'schemas.inc',
  command: [generate_wrappers, 'table', '@INPUT@'],
  capture: true,
)

plugins += {
  'name': 'collectives',
  'sources': [files('collectives.c'), collectives_schemas],
  'include_directories': include_directories('.'),
}

mpi = dependency('mpi', language: 'c', required: false)
if mpi.found()
  # The part that links MPI lies in a folder beside the plugin, which opens it at the first collective.
  mpi_engine = shared_library(
    'engine',
    'engine.c',
    name_prefix: '',
    dependencies: [keyway, mpi, threads],
    gnu_symbol_visibility: 'hidden',
    install: true,
    install_dir: install_dirs['libdir'] / 'keyway/mpi',
    install_rpath: '$ORIGIN/../..',
  )
  plugins += {'name': 'mpi', 'sources': files('kernels.c'), 'dependencies': [dependency('dl'), threads]}
endif
