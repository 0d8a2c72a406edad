"""The project under test as it stands: its files, their roles, and its environment variables."""
