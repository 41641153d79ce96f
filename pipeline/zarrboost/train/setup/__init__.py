"""All that comes before a fit's first tree: opening its tables, settling its columns, planning and loading."""
