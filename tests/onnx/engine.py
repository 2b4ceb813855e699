"""Running exported files in ONNX Runtime."""

import io

import numpy as np
import pytest

import minigrad as mg
from minigrad._base.trees import leaves

onnx, onnxruntime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")


class Exported:
    def __init__(self, model, args, **options):
        file = io.BytesIO()
        mg.onnx.export(model, args, file, **options)
        self.model, self.proto = model, onnx.load_from_string(file.getvalue())
        onnx.checker.check_model(self.proto, full_check=True)
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads, settings.log_severity_level = 1, 4
        self.session = onnxruntime.InferenceSession(file.getvalue(), settings, ["CPUExecutionProvider"])
        self.kinds = {node.op_type for node in self.proto.graph.node}

    def __call__(self, *args):
        names = [port.name for port in self.proto.graph.input]
        arrays = [np.array(x.to("cpu").numpy(), order="C") for x in tensors(args)]
        return self.session.run(None, dict(zip(names, arrays, strict=True)))

    def check(self, *args, tolerance=1e-4):
        results = self(*args)
        if isinstance(self.model, mg.nn.Module):
            self.model.eval()
        with mg.no_grad():
            expected = tensors(self.model(*args))
        for got, want in zip(results, expected, strict=True):
            want = want.to("cpu").numpy()
            np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance, strict=True)


def tensors(tree):
    return [x for x in leaves(tree) if isinstance(x, mg.Tensor)]
