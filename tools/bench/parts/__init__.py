"""One module for each table. Its `measure(bench)` returns the table, and raises `Failure` at a wrong result."""
