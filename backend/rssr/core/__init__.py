"""NumPy building blocks, with no dependency on rasterio or ONNX Runtime."""
