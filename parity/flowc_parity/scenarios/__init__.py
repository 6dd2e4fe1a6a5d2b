"""What a scenario says, and how its file is read."""
