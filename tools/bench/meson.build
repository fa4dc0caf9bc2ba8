executable('nested', 'nested.c', dependencies: keyway)
executable('sparse', 'sparse.c', dependencies: keyway)
executable('mkldnn', 'mkldnn.c', dependencies: keyway)
executable('peak', 'peak.c', c_args: '-ffp-contract=fast', dependencies: [libm, openmp])
