"""Ways to find a tree's shape."""
