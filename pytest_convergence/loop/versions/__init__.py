"""The project's versions: commits, trees to work in, and changes that repeat."""
