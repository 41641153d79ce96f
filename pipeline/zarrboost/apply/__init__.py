"""Passes that run a finished model over a table."""
