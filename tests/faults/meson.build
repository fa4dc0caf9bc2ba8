# Plain programs, as they replace the allocator, fork or run under the thread sanitizer. Each prints TAP.
late_plugin = shared_library('late', '../../tools/templates/backend.c', name_prefix: '', dependencies: keyway, build_by_default: false)

jobs = files('flaky.c', 'inject.c', 'jobs.c')
suites += [
  {'name': 'faults', 'sources': files('heap.c', 'sweep.c') + jobs, 'plain': true, 'depends': late_plugin},
  {'name': 'growth', 'sources': files('growth.c', 'heap.c') + jobs, 'plain': true},
  {'name': 'threads', 'sources': files('threads.c') + jobs, 'plain': true, 'depends': [late_plugin, samples]},
]
