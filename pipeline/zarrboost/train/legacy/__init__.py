"""The rules of release 0.1.0, which serve only to turn its checkpoints into models."""
