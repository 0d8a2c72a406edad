"""Values from text, JSON and archives, knowing nothing of trials."""
