import gc
import os
import signal

import pytest

os.environ.setdefault("HESPER_DEVICE", "wgpu")


@pytest.fixture
def ctrl_c():
    """Makes SIGINT raise `KeyboardInterrupt`, which it does not in a shell's background job."""
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, inherited)


@pytest.fixture
def no_collector():
    """For a test that counts bytes, which fall whenever the collector finds tensors in a cycle."""
    gc.collect()
    gc.disable()
    yield
    gc.enable()
