"""Run trials in other processes."""
