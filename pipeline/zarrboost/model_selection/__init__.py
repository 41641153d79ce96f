"""Many fits on the folds of one table: cross-validation, searches and the selection of features."""
