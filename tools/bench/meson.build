executable('nested', 'nested.c', dependencies: keyway)
executable('sparse', 'sparse.c', dependencies: keyway)
