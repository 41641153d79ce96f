"""`preset="auto"`: choosing parameters by trials on a sample of the training rows."""
