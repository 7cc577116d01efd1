"""The models of `pytorch_encoders.py`, exported to ONNX, on onnxruntime's WebGPU provider.

It runs as its users would run it: with all its graph optimisations, and free to leave a node to the
CPU. Each run takes its inputs from the host and brings the result back, and both are small.
"""

import io
import warnings

import torch

from benchmarks.contenders import Prepared, onnxruntime_webgpu, pytorch_encoders

describe = onnxruntime_webgpu.describe


def prepare(encoder):
    arrays, file = encoder.inputs(), io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # The newer exporter needs a further package.
        examples = tuple(map(torch.from_numpy, arrays))
        torch.onnx.export(pytorch_encoders.build(encoder), examples, file, dynamo=False)
    session = onnxruntime_webgpu.session_of(file.getvalue(), may_use_cpu=True)
    feeds = {each.name: array for each, array in zip(session.get_inputs(), arrays, strict=True)}
    return Prepared(lambda: session.run(None, feeds), lambda results: results[0])
