"""Running the user's commands, and paying for them."""
