"""Each kind of source, read as batches of rows."""
