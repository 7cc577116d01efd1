"""The packages whose own variables `jit` does not guard. All other code is observed alike."""

import enum
import functools
import sys
from typing import Final


class Trust(enum.Enum):
    """How much of a package's behaviour is taken for granted."""

    NONE = enum.auto()
    """Whatever its code reads is guarded."""
    STANDARD = enum.auto()
    """Its globals and closures are only caches, but its objects hold the program's state."""
    PURE = enum.auto()
    """Its results follow from its arguments, so its objects are not looked inside either."""
    EFFECT = enum.auto()
    """It is called for effects that happen only while tracing. Nothing that it reads is guarded."""


_PURE: Final = ("hesper_typed", "numpy", "wgpu", "jaxtyping", "beartype", "einops")
_OUTPUT: Final = ("logging", "warnings", "tqdm", "rich", "loguru", "structlog", "absl.logging")
_TRACKERS: Final = ("wandb", "mlflow", "tensorboard", "tensorboardX", "torch.utils.tensorboard")
_HOOKS: Final = (f"{__package__}.attributes", f"{__package__}.calls")
_OBSERVED: Final = ("hesper_typed.models", "hesper_typed.distributed", "hesper_typed.cli")
"""These use the library as any program does."""

_TRUST: Final = {
    **dict.fromkeys((*sys.stdlib_module_names, "typing_extensions"), Trust.STANDARD),
    **dict.fromkeys(_PURE, Trust.PURE),
    **dict.fromkeys((*_OUTPUT, *_TRACKERS, "random", *_HOOKS), Trust.EFFECT),
    **dict.fromkeys((*_OBSERVED, "__main__"), Trust.NONE),
}


def trust_in(module_name: object) -> Trust:
    """The trust in the Python module of this `__name__`."""
    return _trust_in(module_name) if isinstance(module_name, str) else Trust.NONE


@functools.cache
def _trust_in(name: str) -> Trust:
    if name.startswith("namedtuple_"):  # Where `collections` defines each one's `__new__`.
        return Trust.STANDARD
    while name and name not in _TRUST:
        name = name.rpartition(".")[0]
    return _TRUST.get(name, Trust.NONE)
