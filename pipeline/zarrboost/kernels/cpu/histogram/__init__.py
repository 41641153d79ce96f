"""Building histograms from bins that lie by columns or by rows, and subtracting them."""
