"""The parts of an ONNX model, which ../to_onnx.py assembles. Imports `evaluation`, and no other format."""
