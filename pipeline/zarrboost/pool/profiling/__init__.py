"""The first pass over a table, which checks it and gathers all that must be known before binning."""
