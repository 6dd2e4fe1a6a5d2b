"""A flow's state: what a field accepts, how writes merge, and how values are frozen and stored."""
