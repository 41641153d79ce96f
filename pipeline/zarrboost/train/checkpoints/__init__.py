"""Saving a fit's progress, and taking it up again."""
