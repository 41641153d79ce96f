"""What a column's values are, whichever container they come in."""
