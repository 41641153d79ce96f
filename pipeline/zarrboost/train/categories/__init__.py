"""Ordered target statistics of categories and their combinations, computed as sums over blocks."""
