"""What a suite can detect, and what detecting more would take."""
