"""The engine: tensors, the tape, op definition, dtypes, devices and kernel dispatch. Internal."""
