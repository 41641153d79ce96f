"""A model as an ONNX graph of standard operators. Importing any module here imports onnx."""

try:
    import onnx  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "Saving as ONNX needs onnx. Run `pip install onnx`, or `pip install '.[onnx]'` in a clone of zarrboost.",
        name="onnx",
    ) from error
