"""Results as rows and columns, from any kind of file."""
