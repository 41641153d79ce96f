"""Dealing rows to the folds that a user asks for."""
