"""A reader for each tool that writes results in a format of its own."""
