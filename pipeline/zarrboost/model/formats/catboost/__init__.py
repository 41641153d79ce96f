"""CatBoost's model files, read and written without CatBoost."""
