"""Language models, and the nodes that use them."""
