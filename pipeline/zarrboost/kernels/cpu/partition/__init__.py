"""Sending rows down trees, and keeping them grouped by node."""
