"""Git: what a commit holds, and checkouts in which to run it."""
