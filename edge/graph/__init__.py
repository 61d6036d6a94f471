"""ONNX export, graph rewrites and the TensorRT lint."""
