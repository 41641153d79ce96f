"""Finding a table's files from paths, globs and folders, and getting their bytes."""
