import subprocess
import sys
from pathlib import Path

import pytest
from safetensors.numpy import load_file

import hesper_typed as ht
from hesper_typed import nn, optim

VERSION_1 = Path(__file__).with_name("checkpoint_version_1.safetensors")


def new_run(seed, width=4):
    ht.random.seed(seed)
    model = nn.Sequential(nn.Linear(3, width), nn.BatchNorm1d(width), nn.Dropout(0.25))
    return model, optim.AdamW(optim.Cosine(0.05, steps=10, warmup=2))


@ht.jit
def step(model, optimizer):
    x = ht.random.normal((9, 3))
    loss, grads = ht.value_and_grad(lambda m: (m(x) - x[:, :1]).var())(model)
    optimizer.step(model, grads)
    return loss


def losses(run, count):
    return [step(*run).item() for _ in range(count)]


def everything(model, optimizer):
    tensors = {**model.state_dict(), **optimizer.state_dict(), "state": ht.random.state}
    return {name: tensor.tolist() for name, tensor in tensors.items()}


@pytest.mark.parametrize("before", [0, 3])
def test_a_resumed_run_gives_the_same_losses(tmp_path, before):
    run = new_run(0)
    losses(run, before)
    ht.save_checkpoint(tmp_path / "run", *run)
    unbroken = losses(run, 4)

    resumed = new_run(1)
    assert ht.load_checkpoint(tmp_path / "run", *resumed) == before
    assert losses(resumed, 4) == unbroken
    ht.load_checkpoint(tmp_path / "run", *run)
    assert losses(run, 4) == unbroken


def test_format_version_1_opens_whole():
    """The file holds `new_run(0)` after three steps."""
    run = new_run(1)
    assert ht.load_checkpoint(VERSION_1, *run) == 3
    stored = {name.split(".", 1)[-1]: x.tolist() for name, x in ht.load(VERSION_1).items()}
    assert everything(*run) == stored


class Renamed(optim.AdamW):
    pass


@pytest.mark.parametrize(
    ("optimizer", "method", "entries"),
    [
        (optim.SGD(0.5), "SGD", {"lr": 0.5}),
        (optim.SGD(0.5, 0.9), "SGD", {"lr": 0.5, "steps.weight": 1, "momentum_buffer.weight": 2}),
        (
            Renamed(optim.Warmup(1.0, 2), betas=(0.5, 0.25)),
            "AdamW",
            {"steps.weight": 1, "exp_avg.weight": 1, "exp_avg_sq.weight": 3},
        ),
    ],
    ids=["plain", "momentum", "scheduled"],
)
def test_what_is_written_is_the_documented_format(tmp_path, optimizer, method, entries):
    model = nn.Linear(1, 1, bias=False)
    optimizer.step(model, {"weight": ht.asarray([[2.0]])})
    ht.save_checkpoint(path := tmp_path / "run", model, optimizer)
    assert ht.load_metadata(path) == {"hesper.checkpoint": "1", "hesper.optimizer": method}
    stored = load_file(path)
    assert stored.pop("random.state").tolist() == ht.random.state.tolist()
    assert stored.pop("model.weight") == model.weight.numpy()
    want = {f"optimizer.{key}": value for key, value in {"steps": 1, **entries}.items()}
    assert {key: array.item() for key, array in stored.items()} == want
    assert all(x.dtype == ("i4" if "steps" in key else "f4") for key, x in stored.items())


def rewritten(path, change=lambda tensors: None, **metadata):
    tensors = ht.load(VERSION_1)
    change(tensors)
    ht.save(path, tensors, metadata={**ht.load_metadata(VERSION_1), **metadata})


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: ht.save(path, {"x": ht.ones((1,))}), "is not a checkpoint"),
        (lambda path: ht.save_checkpoint(path, *new_run(0, width=5)), "cannot load '0.weight'"),
        (
            lambda path: rewritten(path, **{"hesper.optimizer": "SGD"}),
            "trained with SGD, not AdamW",
        ),
        (lambda path: rewritten(path, **{"hesper.checkpoint": "2"}), "format 2: upgrade"),
        (lambda path: rewritten(path, lambda t: t.pop("optimizer.steps")), "missing 'steps'"),
        (lambda path: rewritten(path, lambda t: t.pop("random.state")), "random state"),
        (lambda path: path.write_bytes(VERSION_1.read_bytes()[:-5]), "truncated"),
    ],
)
def test_a_failed_load_changes_nothing(tmp_path, write, message):
    write(tmp_path / "run")
    run = new_run(2)
    losses(run, 1)
    before = everything(*run)
    with pytest.raises(ValueError, match=message):
        ht.load_checkpoint(tmp_path / "run", *run)
    assert everything(*run) == before


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on file sizes")
def test_a_kill_during_a_save_leaves_the_previous_checkpoint(tmp_path):
    path = tmp_path / "run"
    path.write_bytes(VERSION_1.read_bytes())
    # The operating system kills the process once it has written 100 kB of a 1 MB file.
    program = """
import resource, signal, sys
import hesper_typed as ht
model = ht.nn.Linear(500, 500)
ht.eval(*model.parameters().values())
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
ht.save_checkpoint(sys.argv[1], model, ht.optim.Adam())
"""
    assert subprocess.run([sys.executable, "-B", "-c", program, path]).returncode < 0
    assert len(list(tmp_path.iterdir())) > 1, "the save never began"
    assert path.read_bytes() == VERSION_1.read_bytes()
    ht.save(path, {})
    assert list(tmp_path.iterdir()) == [path]
