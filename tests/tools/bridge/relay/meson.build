shared_module('relay', 'relay.c', name_prefix: '', dependencies: keyway, gnu_symbol_visibility: 'hidden')
