"""A table's rows on their way to a fit: as spans for tasks, as batches in memory, and as binned blocks."""
