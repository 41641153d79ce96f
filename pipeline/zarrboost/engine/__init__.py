"""Where work runs: passes over a table, rounds over cached chunks, and the memory they may use."""
