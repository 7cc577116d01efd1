import os
import sys

import pytest


@pytest.fixture(scope="session")
def transformers():
    # With the repository on the path, transformers takes our kernels/ for PyPI's package.
    sys.modules["kernels"] = None
    os.environ["USE_HUB_KERNELS"] = "NO"
    import transformers

    return transformers


@pytest.fixture
def torch():
    import torch

    # transformers compiles BitNet's rounding, which would need a C++ compiler and minutes.
    torch.compiler.set_stance("force_eager")
    with torch.no_grad():
        yield torch
