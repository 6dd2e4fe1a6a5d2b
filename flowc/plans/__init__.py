"""Plans as data: a planner writes tasks into the state, and one node runs them."""
