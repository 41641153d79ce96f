"""What a table's columns mean, and its rows as spans, batches and binned blocks."""
