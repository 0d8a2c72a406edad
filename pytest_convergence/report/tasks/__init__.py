"""Single tasks: whether they moved, their table, and what was said in their trials."""
