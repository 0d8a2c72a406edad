"""--against: a commit as the control."""
