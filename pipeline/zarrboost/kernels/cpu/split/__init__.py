"""Finding the best split of a node, or of a whole level, from histograms."""
