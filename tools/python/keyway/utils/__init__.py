"""Helpers for subclasses and modes."""
