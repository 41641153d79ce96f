"""Ways to find the values of a tree's leaves, from all of their rows, sampled or not."""
