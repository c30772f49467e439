"""polyop beside oneDNN, PyTorch and ONNX Runtime: `cargo xtask bench --peers`."""
