# Each prints lines of `name<TAB>number` for its part to read.
executable('nested', 'nested.c', dependencies: keyway)
executable('sparse', 'sparse.c', dependencies: keyway)
executable('mkldnn', 'mkldnn.c', dependencies: keyway)
executable('decode', 'decode.c', dependencies: keyway)
