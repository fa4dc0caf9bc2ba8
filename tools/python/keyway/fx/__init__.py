"""Graphs of operator calls."""
