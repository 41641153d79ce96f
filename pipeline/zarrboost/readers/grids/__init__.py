"""Variables with named dimensions, read as tables."""
