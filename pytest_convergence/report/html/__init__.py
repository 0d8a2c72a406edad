"""report.html: one file to explore a run in, offline."""
