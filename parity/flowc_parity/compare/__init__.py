"""What is seen of a run, and how it differs from another or from what is expected."""
