"""Marked tests become tasks, and one item for each arm and seed."""
