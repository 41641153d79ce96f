"""Metrics after each tree, callbacks, progress and early stopping."""
