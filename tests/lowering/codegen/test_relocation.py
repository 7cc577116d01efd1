"""The steps of an unrolled loop share generated code, and each still touches its own rows."""

import numpy as np
import pytest

import hesper_typed as ht
from hesper_typed import nn
from hesper_typed.graph import build
from hesper_typed.lowering import lower, pipeline
from hesper_typed.lowering.ir.target import Target
from hesper_typed.tensor.handle import node_of
from tests.lowering.graphs import RandomGraph, apply, check


def test_more_steps_of_a_recurrent_layer_generate_no_more_code(monkeypatch):
    generated, generate = [], pipeline.reused_launches

    def counted(group, *rest):
        generated.append(group)
        return generate(group, *rest)

    def sliced_groups(steps):
        generated.clear()
        x = ht.Tensor(build.placeholder((2, steps, 8), ht.float32))
        lower([node_of(ht.grad(lambda x: (layer(x)[0] ** 2).sum())(x))], Target())
        nodes = ((x for s in group.stages for x in (*s.inlined, s.node)) for group in generated)
        return sum(any(x.ndim == 3 for x in each) for each in nodes)

    layer = nn.GRU(8, 64)
    monkeypatch.setattr(pipeline, "reused_launches", counted)
    assert 0 < sliced_groups(57) <= sliced_groups(19) < 19


@pytest.mark.parametrize(("dtype", "width"), [("float32", 64), ("float32", 24), ("float16", 36)])
@pytest.mark.parametrize("target", [{}, {"portable": True, "is_cpu": False}], ids=["native", "gpu"])
def test_rows_that_move_in_both_directions_agree_with_numpy(dtype, width, target):
    rng, steps = np.random.default_rng(0), 35
    x, weight = (ht.asarray(rng.integers(-1, 2, (n, width)).astype(dtype)) for n in (steps, width))
    result, reverse = ht.zeros_like(x), ht.zeros_like(x)
    for i in range(steps - 1):
        result[i] = (x[i : i + 1] @ weight)[0] + x[i + 1, ::-1]
        reverse[-1 - i] = result[i] - x[i].max()
    check([node_of(result), node_of(reverse)], **target)


@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(seed, marks=pytest.mark.full) for seed in range(4, 40))]
)
def test_a_random_loop_body_agrees_with_numpy(seed):
    rng = np.random.default_rng(seed)
    body = RandomGraph(seed, steps=0)
    source, result = body.leaf((6, 4, 16)), body.leaf((6, 4, 16))
    for step in rng.permutation(6).tolist():
        body = RandomGraph(seed, steps=0)  # Each step makes the same choices.
        body.nodes = [row := build.narrow(source, 0, step, 1)]
        makers = [body.make_binary, body.make_write, body.make_normalised, body.make_scan]
        row = body.pick([body.make_permute, body.make_reshape])(row)
        for _ in range(3):
            row = body.pick(makers)(row)
        row = apply("add", build.reshape(row, (1, 4, 16)), build.narrow(result, 0, step // 2, 1))
        result = build.write_slice(result, (step, 0, 0), (1, 1, 1), row)
    check([result])
