"""What may leave the process: no secret, and nothing of a held-out task."""
