"""What workers may not change, see or get away with."""
