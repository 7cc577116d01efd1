"""Forces a kernel's variant, and names the kernels that a graph gets."""

import pytest

from hesper_typed import runtime
from hesper_typed.lowering import lower


def forced(family, name):
    """lavapipe runs every variant. OpenGL and WebGPU's least device have no subgroups."""
    (variant,) = (variant for variant in family.variants if variant.name == name)
    if not variant.runs_on(runtime.target()):
        pytest.skip(f"this adapter cannot run {family.name}={name}")
    return runtime.overridden(variants=((family.name, name),))


def kernels(node, target=None):
    return [launch.name for launch in lower([node], target or runtime.target()).executable.launches]
