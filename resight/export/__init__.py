"""Writing, quantising and running ONNX files."""
