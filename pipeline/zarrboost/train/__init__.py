"""Boosting: a grower finds each tree's shape, and a solver its leaves, in rounds over the cached blocks."""
