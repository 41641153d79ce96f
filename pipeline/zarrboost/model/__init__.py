"""What a model is made of, and its files. Nothing here needs more than NumPy, but for CatBoost's binary format."""
