faulty = shared_library('faulty', 'faulty.c', name_prefix: '', dependencies: keyway, build_by_default: false)

suites += {
  'name': 'conform',
  'sources': files('compare.c', 'conform.c', 'profile.c'),
  'dependencies': jansson,
  'depends': [keyway_command, faulty, vendor_modules],
}
