distributed = {'name': 'distributed', 'sources': files('operators.c')}
if mpi.found()
  rank = executable('rank', 'rank.c', dependencies: [keyway, mpi, threads], build_by_default: false)
  distributed += {'sources': files('jobs.c', 'operators.c'), 'depends': [rank, mpi_engine, data_parallel_example]}
endif
suites += distributed
