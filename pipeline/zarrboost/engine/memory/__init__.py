"""A process's memory: how much there is, who allocates it, and what goes to disk or to a GPU."""
