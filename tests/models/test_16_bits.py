"""bfloat16 and `float16` checkpoints stay packed until a weight is trained."""

import json

import numpy as np
import pytest
from safetensors.numpy import save

import hesper_typed as ht
from hesper_typed import models, nn
from tests.models import reference, tiny


def write(folder, config, kind):
    """Gives the values that the checkpoint holds, and the size of its tensors."""
    tensors = tiny.write(folder, config)
    if kind == "F16":
        stored = {name: x.astype(np.float16) for name, x in tensors.items()}
        values = {name: x.astype(np.float32) for name, x in stored.items()}
    else:
        stored = {name: (x.view(np.uint32) >> 16).astype(np.uint16) for name, x in tensors.items()}
        values = {name: (x.astype(np.uint32) << 16).view(np.float32) for name, x in stored.items()}
    data = save(stored)
    end = 8 + int.from_bytes(data[:8], "little")
    entries = {name: entry | {"dtype": kind} for name, entry in json.loads(data[8:end]).items()}
    header = json.dumps(entries).encode()
    (folder / "model.safetensors").write_bytes(
        len(header).to_bytes(8, "little") + header + data[end:]
    )
    return values, len(data) - end


@pytest.mark.parametrize("kind", ["BF16", "F16"])
@pytest.mark.parametrize("name", ["gpt2", "llama"])
def test_the_model_takes_its_files_size_and_computes_in_float32(name, kind, tmp_path, no_collector):
    values, nbytes = write(tmp_path, tiny.CONFIGS[name], kind)
    before = ht.stats().live_bytes
    model = models.load(tmp_path)
    assert nbytes <= ht.stats().live_bytes - before < 1.05 * nbytes
    want = reference.logits(tiny.CONFIGS[name], values, tiny.TOKENS)
    reference.assert_close(model(ht.asarray(tiny.TOKENS)).numpy(), want, 1e-4)


@pytest.mark.parametrize("wrap", [lambda step: step, ht.jit], ids=["eager", "jit"])
def test_only_a_trained_weight_is_widened(wrap, tmp_path):
    values, _ = write(tmp_path / "packed", tiny.LLAMA, "BF16")
    tiny.write(tmp_path / "wide", tiny.LLAMA, values)
    tokens, trained = ht.asarray(tiny.TOKENS), {}

    @wrap
    def step(model, optimizer):
        layer = model.layers[0].mlp.up_proj
        grads = ht.grad(lambda _: nn.cross_entropy(model(tokens), tokens))(layer)
        optimizer.step(layer, grads)

    for kind in ("wide", "packed"):
        model, optimizer = models.load(tmp_path / kind), ht.optim.SGD(0.1)
        for _ in range(3):
            step(model, optimizer)
        trained[kind] = model.layers[0].mlp.up_proj.weight.numpy()
    assert np.abs(trained["wide"] - values["model.layers.0.mlp.up_proj.weight"]).max() > 1e-4
    np.testing.assert_allclose(trained["packed"], trained["wide"], atol=1e-6)
    mlp = model.layers[0].mlp
    assert (mlp.up_proj.weight.nbytes, mlp.gate_proj.weight.nbytes) == (4 * 64 * 32, 2 * 64 * 32)
