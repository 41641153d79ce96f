"""The direct route, on which workers call each other without the scheduler."""
