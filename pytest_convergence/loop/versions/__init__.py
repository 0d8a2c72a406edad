"""The project's versions: its commits, and trees to work in."""
