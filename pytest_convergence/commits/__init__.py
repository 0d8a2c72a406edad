"""A commit as an arm: what differs from the working tree, and a place where its code can run."""
