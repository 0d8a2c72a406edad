"""The vocabulary: trials, settings, runs and results. Nothing here decides anything."""
