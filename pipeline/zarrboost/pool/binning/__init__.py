"""Settling a table's borders, and storing it as bins."""
