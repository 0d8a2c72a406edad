"""Trials and settings in, typed findings out. `assessment` is the way in."""
