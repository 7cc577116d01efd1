"""A loop that runs one call ahead cannot be told from one that does not."""

import numpy as np
import pytest

import hesper_typed as ht
from hesper_typed.runtime import backend
from hesper_typed.transforms.jit.speculation import RunAhead

OFFSETS = [1.0]


class Walk(ht.nn.Module):
    offset = 1.0

    def __init__(self):
        self.position, self.stride, self.scale = ht.zeros(3), ht.ones(3), 2.0
        self.previous = None
        self.layers, self.bias, self.table = [ht.nn.Identity()], {"a": 0}, np.zeros(3, np.float32)

    def __call__(self):
        self.position += self.stride * self.scale + ht.random.uniform(3)
        result = self.position * OFFSETS[0] + ht.asarray(self.table) + self.bias.get("a", 5)
        for layer in self.layers:
            result = layer(result)
        return result + self.offset


class Negation(ht.nn.Identity):
    def __call__(self, x):
        return -x


def remembering(walk):
    walk.previous = walk()
    return walk.previous


MEDDLING = {
    "nothing": lambda walk: None,
    "draws": lambda walk: ht.random.uniform(2).numpy(),
    "seeds": lambda walk: ht.random.seed(5),
    "writes its state": lambda walk: walk.position.__setitem__(0, 9.0),
    "writes a weight": lambda walk: walk.stride.__imul__(3.0),
    "replaces a weight": lambda walk: setattr(walk, "stride", ht.zeros(3)),
    "changes a number": lambda walk: setattr(walk, "scale", 7.0),
    "sets a number to an equal one": lambda walk: setattr(walk, "scale", float("2")),
    "shadows a class variable": lambda walk: setattr(walk, "offset", 4.0),
    "changes a class variable": lambda walk: setattr(Walk, "offset", 4.0),
    "changes a global": lambda walk: OFFSETS.insert(0, 3.0),
    "appends a layer": lambda walk: walk.layers.append(Negation()),
    "replaces a layer": lambda walk: walk.layers.__setitem__(0, Negation()),
    "changes a layer's class": lambda walk: setattr(walk.layers[0], "__class__", Negation),
    "renames a key": lambda walk: walk.bias.update(b=walk.bias.pop("a")),
    "writes an array": lambda walk: walk.table.fill(2.0),
}


@pytest.mark.parametrize("function", [Walk.__call__, remembering])
@pytest.mark.parametrize("meddling", MEDDLING)
def test_the_body_of_the_loop_sees_and_changes_the_same(function, meddling):
    def history(is_ahead):
        ht.random.seed(0)
        walk, seen, Walk.offset, OFFSETS[:] = Walk(), [], 1.0, [1.0]
        ahead = RunAhead(ht.jit(function), (walk,), ())
        for step in range(6):
            result = ahead.call(is_last=False) if is_ahead else function(walk)
            seen += result.numpy(), walk.position.numpy(), ht.random.state.numpy()
            seen += [] if walk.previous is None else [walk.previous.numpy()]
            if step == 2:
                MEDDLING[meddling](walk)
        return np.concatenate(seen)

    np.testing.assert_allclose(history(True), history(False), rtol=0, atol=1e-4)


def test_a_result_is_read_while_the_next_call_is_under_way():
    if ht.device().backend == "numpy":
        pytest.skip("NumPy computes as it is called")
    ahead, device = RunAhead(ht.jit(Walk.__call__), (Walk(),), ()), backend.executor().memory.device
    ahead.call(is_last=False).numpy()
    for is_last in (False, False, False, True):
        before = ht.stats().submits
        ahead.call(is_last=is_last).numpy()
        assert ht.stats().submits - before == device.submits_under_way == (not is_last)
