"""What the runtime itself costs, beside ONNX Runtime's: starting, a call, and the engine."""
