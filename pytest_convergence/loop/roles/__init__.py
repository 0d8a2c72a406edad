"""What workers, the critic and the supervisor are told, and what they answer."""
