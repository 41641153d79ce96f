"""Jobs of many fits on one table: cross-validation, searches and the selection of features."""
