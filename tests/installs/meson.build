# `run` builds `absent` against an installation. This gives it a command line for clang-tidy.
executable('absent', 'absent.c', dependencies: keyway, build_by_default: false)
executable('maths', 'maths.c', dependencies: keyway, build_by_default: false)
