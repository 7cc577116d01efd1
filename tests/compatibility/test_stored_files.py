"""What release 0.1.0 stored still opens, and gives the results that it gave then."""

import io
import json
import pickle
import shutil
import subprocess
import sys
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import pytest

import hesper_typed as ht
from hesper_typed import nn, optim, runtime
from hesper_typed._pickle_names import MOVED
from hesper_typed.cli.trials import TRIALS
from hesper_typed.runtime.tuning_cache import load_variants
from tests.compatibility import cases

FOLDER = Path(__file__).parent / "release_0_1_0"
RESULTS = json.loads((FOLDER / "results.json").read_text(encoding="utf-8"))


def assert_same(given, expected):
    if isinstance(expected, list):
        assert len(given) == len(expected)
        for pair in zip(given, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, float):
        assert given == pytest.approx(expected, rel=2e-3, abs=1e-4)
    else:
        assert given == expected


def names_in(data):
    """The library's modules and definitions that a pickle names."""
    names = set()

    class Noting(pickle.Unpickler):
        def find_class(self, module, name):
            names.add(f"{module}.{name}")
            return super().find_class(module, name)

    Noting(io.BytesIO(data)).load()
    return {name for name in names if name.startswith("hesper_typed.")}


@pytest.mark.parametrize("name", cases.CASES)
def test_a_released_pickle_works_also_after_another_round_trip(name):
    _, use = cases.CASES[name]
    stored = pickle.loads((FOLDER / f"{name}.pickle").read_bytes())
    again = pickle.loads(pickle.dumps(stored))
    assert_same(cases.plain(use(stored)), RESULTS[name])
    assert_same(cases.plain(use(again)), RESULTS[name])


def test_every_released_class_and_function_unpickles_as_todays():
    stored = pickle.loads((FOLDER / "definitions.pickle").read_bytes())
    present = cases.public_definitions()
    assert len(stored) > 300
    assert [name for name, value in stored.items() if value is not present[name]] == []


def test_a_released_pickle_opens_where_nothing_has_been_imported():
    program = "import pickle, sys; print(pickle.load(sys.stdin.buffer)[0][0].out_features)"
    data = (FOLDER / "layers.pickle").read_bytes()
    result = subprocess.run([sys.executable, "-c", program], input=data, capture_output=True)
    assert result.stdout.split() == [b"2"], result.stderr


def test_an_old_module_name_hides_nothing_and_no_other_is_made_up():
    for old in MOVED:
        package, _, name = f"hesper_typed.{old}".rpartition(".")
        parent = import_module(package)
        assert name not in getattr(parent, "__all__", ()), old
        assert not list(Path(parent.__file__).parent.glob(f"{name}.py")), old
    with pytest.raises(ModuleNotFoundError):
        import_module("hesper_typed.transforms.missing")


@pytest.mark.parametrize("protocol", [2, pickle.HIGHEST_PROTOCOL])
def test_a_new_pickle_holds_only_public_names(protocol):
    stored = [
        ht.quantize(ht.ones((1, 32))),
        nn.Sequential(nn.Linear(2, 2), ht.tanh, nn.gelu),
        cases.trained(optim.AdamW(optim.Warmup(0.1, 3)))[1],
        cases.records(),
        ht.ShapeError("wrong"),
    ]
    public = {
        f"{cases.NAMESPACES[path.rpartition('.')[0]].__name__}.{path.rpartition('.')[2]}"
        for path in cases.public_definitions()
    }
    names = names_in(pickle.dumps(stored, protocol))
    assert "hesper_typed.nn.Linear" in names
    assert names <= public


def test_released_weights_open():
    path = FOLDER / "weights.safetensors"
    assert ht.load_metadata(path)["note"] == "two steps"
    model = cases.network().load_state_dict(ht.load(path))
    assert cases.plain(sorted(model.state_dict().items())) == RESULTS["weights"]


def test_training_resumes_from_a_released_checkpoint():
    model, optimizer = cases.network(), optim.AdamW(1.0, eps=1e-3)
    assert ht.load_checkpoint(FOLDER / "checkpoint.safetensors", model, optimizer) == 2
    given = [ht.random.uniform(3), cases.train(model, optimizer)]
    assert_same(cases.plain(given), RESULTS["checkpoint"])


def test_released_tuning_is_found_and_still_names_variants(tmp_path, monkeypatch):
    (path,) = FOLDER.glob("tuning-*.json")
    shutil.copy(path, tmp_path)
    monkeypatch.setenv("HESPER_CACHE", str(tmp_path))
    adapter = ht.Device(
        backend="wgpu",
        name="llvmpipe (LLVM 15.0.6, 256 bits)",
        api="Vulkan",
        driver="Mesa 22.3.6 (LLVM 15.0.6)",
    )
    choices = load_variants(adapter)
    assert dict(choices) == json.loads(path.read_bytes())["variants"]
    target = replace(runtime.target(), variants=choices)
    trials = {trial.key: trial for trial in TRIALS}
    for key, name in choices:
        family = trials[key].family
        (variant,) = (variant for variant in family.variants if variant.name == name)
        assert family.choose(trials[key].problem, target) is variant or not variant.runs_on(target)
