subdir('fake')
subdir('logging')
subdir('two')
