"""Pictures of results that are already computed. Importing any module here imports matplotlib, which is slow."""
