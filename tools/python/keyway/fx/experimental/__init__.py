"""Ways to trace a function."""
