"""Where work runs: reductions and maps, on threads or on Dask, and the memory that they may use."""
