# Source that several plugins compile. They include it as "shared/...".
shared = declare_dependency(include_directories: '..')

subdir('gpu')
subdir('lazy')

size_arithmetic = files('sizes/arithmetic.c')
