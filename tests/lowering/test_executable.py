"""An `Executable` is self-contained: as JSON, it runs on a few lines of plain wgpu."""

import json

import numpy as np
import pytest
import wgpu

import hesper_typed as ht
from hesper_typed import gpu, nn
from hesper_typed.graph.build import placeholder
from hesper_typed.lowering import lower
from hesper_typed.lowering.executable import Executable
from hesper_typed.lowering.ir.target import Target
from hesper_typed.tensor.handle import node_of


@pytest.fixture(scope="module")
def executable():
    """A step that embeds tokens, writes their sum into a row of a cache, and scores the cache."""
    types = {
        "tokens": ("input", (3,), ht.int32),
        "row": ("input", (1,), ht.int32),
        "table": ("weight", (11, 5), ht.float32),
        "cache": ("state", (7, 5), ht.float32),
    }
    x = {name: ht.Tensor(placeholder(shape, dtype)) for name, (_, shape, dtype) in types.items()}
    inputs = {node_of(x[name]): (name, role) for name, (role, *_) in types.items()}
    x["cache"][x["row"]] = x["table"][x["tokens"]].sum(axis=0, keepdims=True)
    scores = nn.softmax(x["cache"] @ x["table"].T)
    outputs = {node_of(scores): "scores", node_of(x["cache"]): "cache"}
    return lower(list(outputs), Target()).named(inputs, outputs)


def run(program, arrays):
    """The bytes of each output by name, and the first word of each check."""
    device, usage = gpu.device(), wgpu.BufferUsage
    flags = usage.STORAGE | usage.COPY_SRC | usage.COPY_DST
    buffers = [device.create_buffer(size=size, usage=flags) for size in program["buffers"]]
    for buffer, each in zip(buffers, program["inputs"], strict=False):
        device.queue.write_buffer(buffer, 0, np.asarray(arrays[each["name"]], each["dtype"]))
    encoder = device.create_command_encoder()
    for launch in program["launches"]:
        words = bytes.fromhex(launch["parameters"]) + bytes(16)
        bound = [
            ("uniform", {"buffer": device.create_buffer_with_data(data=words, usage="UNIFORM")})
        ]
        for x in launch["bindings"]:
            resource = {"buffer": buffers[x["buffer"]], "offset": x["offset"], "size": x["nbytes"]}
            bound.append(("storage" if x["is_writable"] else "read-only-storage", resource))
        layout = device.create_bind_group_layout(
            entries=[
                {"binding": i, "visibility": "COMPUTE", "buffer": {"type": kind}}
                for i, (kind, _) in enumerate(bound)
            ]
        )
        module = device.create_shader_module(code=program["sources"][launch["source"]])
        pipeline = device.create_compute_pipeline(
            layout=device.create_pipeline_layout(bind_group_layouts=[layout]),
            compute={"module": module, "entry_point": "main"},
        )
        entries = [{"binding": i, "resource": resource} for i, (_, resource) in enumerate(bound)]
        compute = encoder.begin_compute_pass()
        compute.set_pipeline(pipeline)
        compute.set_bind_group(0, device.create_bind_group(layout=layout, entries=entries))
        compute.dispatch_workgroups(*launch["workgroups"])
        compute.end()
    device.queue.submit([encoder.finish()])

    def read(each, dtype, shape):
        data = np.frombuffer(device.queue.read_buffer(buffers[each["buffer"]]), dtype)
        return data[: int(np.prod(shape))].reshape(shape)

    outputs = {x["name"]: read(x, x["dtype"], x["shape"]) for x in program["outputs"]}
    return outputs, [x["size"] for x in program["checks"] if read(x, "uint32", ())]


def test_it_survives_json(executable):
    assert Executable.from_dict(json.loads(json.dumps(executable.to_dict()))) == executable


def test_another_format_is_refused(executable):
    with pytest.raises(ValueError, match="format 99"):
        Executable.from_dict(executable.to_dict() | {"format": 99})


def test_it_runs_by_name_without_the_runtime(executable):
    program = json.loads(json.dumps(executable.to_dict()))
    rng = np.random.default_rng(0)
    table, cache = rng.normal(size=(11, 5)), rng.normal(size=(7, 5))
    arrays = {"tokens": [10, 0, 4], "row": [2], "table": table, "cache": cache}
    outputs, failed = run(program, arrays)
    cache[2] = table[[10, 0, 4]].sum(0)
    weights = np.exp(cache @ table.T)
    np.testing.assert_allclose(outputs["cache"], cache, 1e-5)
    np.testing.assert_allclose(outputs["scores"], weights / weights.sum(1, keepdims=True), 1e-4)
    assert failed == []
    assert run(program, arrays | {"tokens": [11, 0, 4]})[1] == [11]


def test_state_is_written_in_place(executable):
    (position,) = executable.overwritten
    assert executable.inputs[position][:2] == ("cache", "state")
    assert [x.name for x in executable.outputs if x.buffer == position] == ["cache"]
