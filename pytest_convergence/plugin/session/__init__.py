"""A run with arms, in the process that the user started."""
