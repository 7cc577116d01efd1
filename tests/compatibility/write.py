"""Writes the files in `release_0_1_0/`, with what that release computed from them.

The files are a record, so do not write them again with a later version. To add one, copy this
folder into a checkout of commit 713ce6a, and run `python -m tests.compatibility.write` there.
"""

import json
import os
import pickle
import shutil
from pathlib import Path

import hesper_typed as ht
from hesper_typed import optim
from hesper_typed.cli.main import main
from hesper_typed.cli.trials import Trial
from tests.compatibility import cases

FOLDER = Path(__file__).parent / "release_0_1_0"


def write_pickles():
    results = {}
    for name, (make, use) in cases.CASES.items():
        ht.random.seed(0)
        data = pickle.dumps(make(), protocol=4)
        (FOLDER / f"{name}.pickle").write_bytes(data)
        results[name] = cases.plain(use(pickle.loads(data)))
    (FOLDER / "definitions.pickle").write_bytes(pickle.dumps(cases.public_definitions(), 4))
    return results


def write_weights():
    model, optimizer = cases.trained(optim.AdamW(0.01, eps=1e-3))
    ht.save(FOLDER / "weights.safetensors", model.state_dict(), metadata={"note": "two steps"})
    ht.save_checkpoint(FOLDER / "checkpoint.safetensors", model, optimizer)
    return {
        "weights": cases.plain([*sorted(model.state_dict().items())]),
        "checkpoint": cases.plain([ht.random.uniform(3), cases.train(model, optimizer)]),
    }


def write_tuning():
    """The clock is scripted, so that every class of problem gets a choice to store."""

    def time_variants(trial, target):
        others = [name for name in trial.candidates(target) if name != trial.usual(target)]
        return {trial.usual(target): 2.0, others[-1]: 1.0}

    Trial.time_variants = time_variants
    os.environ["HESPER_CACHE"] = str(FOLDER)
    main(["tune"])


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    results = write_pickles() | write_weights()
    lines = (f"{json.dumps(name)}: {json.dumps(result)}" for name, result in results.items())
    (FOLDER / "results.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    write_tuning()
    shutil.copy(Path(__file__).parents[2] / "docs" / "reference.md", FOLDER)
