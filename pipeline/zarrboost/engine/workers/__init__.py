"""Rounds on the workers of a `distributed` cluster."""
