"""How the user's modules import each other, and how several projects share one process."""
