"""One whole fit, from pools and parameters to a model, with any preset and checkpoint."""
