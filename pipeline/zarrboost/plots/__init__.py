"""Pictures of results that are already computed. Importing any module here imports matplotlib."""

try:
    import matplotlib  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "Plots need matplotlib. Run `pip install matplotlib`, or `pip install '.[plots]'` in a clone of zarrboost.",
        name="matplotlib",
    ) from error
