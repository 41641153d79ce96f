"""Tables of every kind, read as batches of rows."""
