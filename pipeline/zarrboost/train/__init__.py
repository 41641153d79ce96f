"""Boosting: one round over the cached chunks per tree level."""
