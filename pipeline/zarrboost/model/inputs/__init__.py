"""What a row's values mean to a model: how they are written, of what type they are, and which level each is."""
