"""Who watches a run: the hook that engines implement, and the spans that are built on it."""
