"""Each row's loss and derivatives, the rows that a tree samples, and the sums and steps of its leaves."""
