import copy
import pickle
from collections import deque
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
from jaxtyping import TypeCheckError

import hesper_typed as ht
from hesper_typed import Tensor, nn, optim


@dataclass
class Cache:
    keys: Tensor


class Model(nn.Module):
    def __init__(self):
        self.embed = nn.Embedding(5, 3)
        self.blocks = [nn.Linear(3, 3), {"norm": nn.BatchNorm1d(3), "drop": nn.Dropout()}]
        self.head = nn.Linear(3, 5, bias=False)
        self.head.weight = self.embed.weight
        self.steps = ht.zeros((), dtype=ht.int32)
        self._cache = Cache(ht.ones((2,)))

    def __call__(self, tokens):
        self.steps += 1
        return self.head(self.blocks[1]["norm"](self.blocks[0](self.embed(tokens))))


TRAINED = [
    "embed.weight",
    "blocks.0.weight",
    "blocks.0.bias",
    "blocks.1.norm.weight",
    "blocks.1.norm.bias",
]


def values(model):
    return {name: tensor.tolist() for name, tensor in model.state_dict().items()}


def test_state_is_public_tensors_and_parameters_are_those_that_train():
    model = Model()
    statistics = [
        f"blocks.1.norm.{n}" for n in ("running_mean", "running_var", "num_batches_tracked")
    ]
    assert list(model.state_dict()) == [*TRAINED, *statistics, "head.weight", "steps"]
    assert list(model.parameters()) == TRAINED


def test_the_state_is_a_snapshot_and_the_parameters_are_live():
    model = Model()
    before, state = values(model), model.state_dict()
    for parameter in model.parameters().values():
        parameter += 1
    assert values(model)["head.weight"] != before["head.weight"]
    assert values(model.load_state_dict(state)) == before


def test_loading_keeps_ties_and_needs_one_of_their_names():
    source, target = Model(), Model()
    state = {name: tensor.numpy() for name, tensor in source.state_dict().items()}
    target.load_state_dict(state)
    del state["embed.weight"]
    target.load_state_dict(state)
    assert target.head.weight is target.embed.weight
    assert values(target) == values(source)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"steps": None}, ValueError, "missing 'steps'"),
        ({"extra": np.zeros(1)}, ValueError, "unexpected 'extra'"),
        ({"head.weight": np.zeros((3, 5))}, ht.ShapeError, "'head.weight' .* \"5 3\".* transposed"),
        ({"steps": np.zeros(())}, ht.DTypeError, "'steps' .* expected int32, got float32"),
        ({"steps": "seven"}, ht.DTypeError, "'steps'"),
        ({"head.weight": np.zeros((5, 3))}, ValueError, "ties 'embed.weight' to 'head.weight'"),
    ],
)
def test_a_failed_load_changes_nothing(change, error, message):
    model = Model()
    before = values(model)
    state = {k: v for k, v in (Model().state_dict() | change).items() if v is not None}
    with pytest.raises(error, match=message):
        model.load_state_dict(state)
    assert values(model) == before


def test_a_lenient_load_takes_what_is_there_in_the_modules_dtype():
    layer = nn.Linear(2, 1)
    layer.load_state_dict({"bias": np.array([0.5], np.float16), "other": np.ones(1)}, strict=False)
    assert (layer.bias.tolist(), layer.bias.dtype) == ([0.5], ht.float32)


def test_a_lenient_load_warns_only_if_nothing_matches(recwarn):
    layer = nn.Linear(2, 1)
    layer.load_state_dict({"bias": np.ones(1), "other": np.ones(1)}, strict=False)
    nn.Dropout().load_state_dict({}, strict=False)
    assert not recwarn
    for state in ({"module.bias": np.zeros(1)}, {}):
        with pytest.warns(RuntimeWarning, match="nothing was loaded .* missing 'weight'") as caught:
            layer.load_state_dict(state, strict=False)
        assert caught[0].filename == __file__
    assert layer.bias.tolist() == [1]


def test_unmatched_keys_take_one_name_of_a_tied_tensor_for_both():
    model = Model()
    state = {"extra": np.ones(1), **model.state_dict()}
    del state["embed.weight"], state["steps"]
    assert model.unmatched_keys(state) == (["steps"], ["extra"])
    del state["head.weight"]
    assert model.unmatched_keys(state).missing == ["embed.weight", "head.weight", "steps"]


def test_a_new_optimiser_matches_the_state_that_it_would_load():
    layer, trained = nn.Linear(1, 1, bias=False), optim.Adam()
    trained.step(layer, layer.state_dict())
    state = trained.state_dict()
    assert optim.Adam().unmatched_keys(state) == ([], [])
    assert len(optim.SGD().unmatched_keys(state).unexpected) == 3
    del state["steps.weight"]
    assert optim.Adam().unmatched_keys(state) == (["steps.weight"], [])


def test_freezing():
    model = Model()
    assert list(model.freeze("head", "blocks.0.bias").parameters()) == [TRAINED[1], *TRAINED[3:]]
    assert list(model.blocks[0].parameters()) == ["weight"]
    assert model.freeze().parameters() == {}
    assert list(model.unfreeze("embed").parameters()) == ["embed.weight"]
    assert list(model.unfreeze().parameters()) == TRAINED
    with pytest.raises(ValueError, match=r"no tensor or layer 'embd'; did you mean 'embed'\?"):
        model.freeze("blocks", "embd")
    assert list(model.parameters()) == TRAINED


def test_modes_and_dtypes_reach_everything():
    model = Model()
    assert model.blocks[1]["drop"].training
    assert not model.eval().blocks[1]["drop"].training
    assert model.train().blocks[1]["drop"].training
    model.astype(ht.float16)
    assert model._cache.keys.dtype == model(ht.arange(4)).dtype == ht.float16
    assert model.steps.dtype == ht.int32
    assert model.head.weight is model.embed.weight
    with pytest.raises(ht.DTypeError, match="not to int32"):
        model.astype(ht.int32)


def test_cycles_end():
    model = Model()
    names = list(model.state_dict())
    model.head.parent = model
    model.blocks.append(model.blocks)
    assert list(model.eval().state_dict()) == names


def test_two_tensors_cannot_share_a_name():
    model = nn.Module()
    model.table = {0: ht.zeros((1,)), "0": ht.ones((1,))}
    with pytest.raises(ValueError, match=r"both named 'table\.0'"):
        model.state_dict()


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_keeps_values_ties_freezing_and_checks(duplicate):
    model = Model().freeze("blocks").eval()
    twin = duplicate(model)
    assert values(twin) == values(model)
    assert twin.head.weight is twin.embed.weight is not model.embed.weight
    assert list(twin.parameters()) == ["embed.weight"]
    assert not twin.training
    with pytest.raises(TypeCheckError, match="in_features"):
        twin.head(ht.zeros((2, 4)))


def test_a_module_with_forward_is_told_what_to_rename():
    class Ported(nn.Module):
        def forward(self, x):
            return x

    with pytest.raises(NotImplementedError, match="rename `forward` to `__call__`"):
        Ported()(ht.zeros((1,)))


def test_printing():
    model = nn.Sequential(nn.Linear(30, 40), nn.relu, nn.Sequential(nn.RMSNorm(40), nn.Dropout()))
    assert str(model).splitlines() == [
        "Sequential()  1,280 parameters",
        '  0: Linear(weight float32 "40 30", bias float32 "40")  1,240 parameters',
        "  2: Sequential()  40 parameters",
        '    0: RMSNorm(weight float32 "40")  40 parameters',
        "    1: Dropout()",
    ]


def test_a_summary_computes_and_changes_nothing():
    model = Model().freeze("blocks.0")
    before, dispatches = values(model), ht.stats().dispatches
    assert [" ".join(line.split()) for line in model.summary(ht.arange(4)).splitlines()] == [
        "Layer Output Parameters",
        'Model float32 "4 5" 33',
        'embed: Embedding float32 "4 3" 15',
        'blocks.0: Linear float32 "4 3" 12',
        'blocks.1.norm: BatchNorm1d float32 "4 3" 6',
        "blocks.1.drop: Dropout not called 0",
        'head: Linear float32 "4 5" 15',
        "33 parameters, 21 trainable",
    ]
    assert ht.stats().dispatches == dispatches
    assert values(model) == before
    assert model.training


def test_slots_are_refused_since_their_tensors_would_be_missed():
    with pytest.raises(TypeError, match="cannot have slots"):
        type("Slotted", (nn.Module,), {"__slots__": ("weight",)})


def test_layers_in_other_containers_are_found_or_refused():
    holder = nn.Module()
    holder.queue = deque([nn.Linear(2, 2, bias=False)])
    holder.parts = SimpleNamespace(head=nn.Linear(2, 2, bias=False))
    assert list(holder.parameters()) == ["queue.0.weight", "parts.head.weight"]
    holder.others = {nn.Linear(2, 2)}
    with pytest.raises(TypeError, match="a set has no order"):
        holder.parameters()
