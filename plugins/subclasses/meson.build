subdir('fake')
subdir('logging')
subdir('masked')
subdir('two')
