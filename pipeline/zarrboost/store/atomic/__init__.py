"""Putting an output in place so that it appears whole or not at all."""
