"""Reading the chunks of a Zarr array, and noticing when its store changes."""
