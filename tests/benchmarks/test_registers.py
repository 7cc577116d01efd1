"""The GPU kernels stay within the registers of a small GPU, on AMD's real compiler."""

import pytest

from benchmarks import idle_gpu, registers


def test_attention_needs_at_most_128_registers():
    cases = [case for case in registers.CASES if case.startswith("Attention")]
    try:
        measured = registers.statistics(cases)
    except idle_gpu.UnavailableError as error:
        pytest.skip(str(error))
    assert list(measured) == cases
    for case, figures in measured.items():
        assert 0 < figures["VGPRs"] <= 128, case
        assert figures["Spilled VGPRs"] == 0, case
        assert figures["LDS size"] <= 16 << 10, case
