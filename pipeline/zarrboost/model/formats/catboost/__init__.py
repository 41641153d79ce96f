"""CatBoost's model files, read and written without CatBoost."""

CBM_MAGIC = b"CBM1"
