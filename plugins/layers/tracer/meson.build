plugins += {
  'name': 'tracer',
  'sources': files('aot_run.c', 'aot_trace.c', 'copy.c', 'partition.c', 'print.c', 'recorder.c', 'trace.c'),
}
