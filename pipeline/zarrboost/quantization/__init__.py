"""From a table to borders and a stored pool."""
