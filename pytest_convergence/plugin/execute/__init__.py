"""Run one trial in this process, and say how it ended."""
