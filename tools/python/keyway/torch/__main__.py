"""`python -m keyway.torch` builds the shim ahead of its first use, and prints where it is."""

from ._shim import cached_path

print(cached_path())
