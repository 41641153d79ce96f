"""Losses, their derivatives, and metrics."""
