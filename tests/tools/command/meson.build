gadget = shared_library('gadget', 'gadget.c', name_prefix: '', dependencies: keyway, build_by_default: false)

suites += {
  'name': 'command',
  'sources': files('frame.c', 'program.c', 'replay.c', 'reports.c', 'startup.c'),
  'dependencies': jansson,
  'depends': [keyway_command, gadget],
}
