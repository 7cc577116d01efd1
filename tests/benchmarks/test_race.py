"""The benchmark's checks: a wrong or missing library is named, and never timed."""

import time

from benchmarks import operations
from benchmarks.race import Settings
from benchmarks.workloads import Workload

WRONG = """
import numpy as np
from benchmarks.contenders import Prepared
describe = lambda: "always zero"
prepare = lambda workload: Prepared(lambda: np.zeros(5), np.asarray)
"""


def test_wrong_and_missing_peers_are_named(tmp_path, monkeypatch):
    (tmp_path / "wrong_peer.py").write_text(WRONG)
    monkeypatch.syspath_prepend(tmp_path)
    modules = {"hesper": operations.MODULES["hesper"], "wrong": "wrong_peer", "absent": "no_peer"}
    monkeypatch.setattr(operations, "MODULES", modules)
    monkeypatch.setattr(operations, "KERNELS", [Workload("tiny", "matvec", ((5, 3), (3,)))])
    report = operations.kernels(Settings(rounds=1, clock=time.perf_counter))
    assert list(report.milliseconds["tiny"]) == ["hesper"]
    assert not report.failures
    assert "absent is skipped: no_peer is not installed" in report.markdown()
    assert "wrong failed tiny: its result is off" in report.markdown()
