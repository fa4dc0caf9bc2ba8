# The tests here need PyTorch, so ./run runs them.
shared_module('duo', 'vendor.c', name_prefix: '', dependencies: keyway, gnu_symbol_visibility: 'hidden')
subdir('relay')
