"""Growing a tree node by node."""
