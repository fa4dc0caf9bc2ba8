executable('nested', 'nested.c', dependencies: keyway)
executable('sparse', 'sparse.c', dependencies: keyway)
executable('mkldnn', 'mkldnn.c', dependencies: keyway)
