"""From values to byte columns: bins and their borders, keys of categories and their statistics, and combinations."""
