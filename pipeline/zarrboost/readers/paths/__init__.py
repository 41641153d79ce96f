"""From paths, globs and folders to a table's files, and to their bytes."""
