plugins += {
  'name': 'collectives',
  'sources': [files('collectives.c'), schema_table.process(schema_dir / 'collectives.schemas')],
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
