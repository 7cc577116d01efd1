"""Run-time options: `HESPER_CHECK`, and the overrides of the target that `HESPER_TARGET` gives.

The overrides let one adapter test the kernels of all others.
"""

import functools
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import asdict, dataclass, replace
from typing import Any, Final, Literal

from hesper_typed.lowering.ir.target import Target, preset

_DEFAULTS: Final = asdict(Target())
_KEPT_BY_PORTABLE: Final = {*preset(is_cpu=False), "may_cut_loops", "variants"}
"""`portable` takes away features and lowers limits. The kind of device stays what it is."""
_PORTABLE: Final = {name: _DEFAULTS[name] for name in _DEFAULTS if name not in _KEPT_BY_PORTABLE}


@dataclass(frozen=True)
class Options:
    fuse: bool = True
    is_portable: bool = False
    """Whether to use no more than WebGPU promises of every device."""
    fields: tuple[tuple[str, Any], ...] = ()
    """Values for fields of the `Target`. Of two for one field, the later wins."""
    variants: tuple[tuple[str, str], ...] = ()

    def applied_to(self, target: Target) -> Target:
        if not (self.is_portable or self.fields or self.variants):
            return target
        fields = {**(_PORTABLE if self.is_portable else {}), **dict(self.fields)}
        variants = dict((*target.variants, *self.variants))
        return replace(target, **fields, variants=tuple(variants.items()))

    def updated(
        self,
        *,
        fuse: bool | None = None,
        portable: bool | None = None,
        variants: tuple[tuple[str, str], ...] = (),
        **fields: object,
    ) -> "Options":
        """`is_cpu` stands for its whole preset, of which other `fields` may change a part."""
        if unknown := fields.keys() - _DEFAULTS.keys():
            raise TypeError(f"a Target has no field {min(unknown)!r}")
        if "is_cpu" in fields:
            fields = preset(is_cpu=bool(fields["is_cpu"])) | fields
        return Options(
            self.fuse if fuse is None else fuse,
            self.is_portable if portable is None else portable,
            (*self.fields, *fields.items()),
            (*self.variants, *variants),
        )


_overridden: ContextVar[Options | None] = ContextVar("options", default=None)


def current() -> Options:
    return _overridden.get() or from_environment()


@contextmanager
def overridden(**changes: Any) -> Iterator[None]:
    """Within the block, lowers with these fields of the `Target`, `fuse=` or `portable=`."""
    token = _overridden.set(current().updated(**changes))
    try:
        yield
    finally:
        _overridden.reset(token)


def checks() -> Literal["none", "annotations", "finite", "jit"]:
    """What `HESPER_CHECK` asks for. The last two include the annotations."""
    text = os.environ.get("HESPER_CHECK", "").strip().lower()
    if text in ("0", "off", "false"):
        return "none"
    if text not in ("", "1", "on", "true", "finite", "jit"):
        warnings.warn(f"HESPER_CHECK={text!r} is not 0, 1, finite or jit", stacklevel=1)
    return "finite" if text == "finite" else "jit" if text == "jit" else "annotations"


@functools.cache
def from_environment() -> Options:
    return parse(os.environ.get("HESPER_TARGET", ""))


def parse(text: str) -> Options:
    """Parses `portable,fuse=0,is_cpu=0,matmul=tiled`. `NAME=WORD` picks a kernel's variant."""
    types: dict[str, type] = {"fuse": bool, "portable": bool}
    types |= {name: type(value) for name, value in _DEFAULTS.items()}
    options = Options()
    for item in filter(None, map(str.strip, text.split(","))):
        name, _, value = item.partition("=")
        change: dict[str, Any]
        if types.get(name) in (bool, int) and (value or "1").isdecimal():
            change = {name: types[name](int(value or "1"))}
        elif name not in types and value and not value.isdecimal():
            change = {"variants": ((name, value),)}
        else:
            raise ValueError(f"HESPER_TARGET has {item!r}, not FIELD=NUMBER or KERNEL=VARIANT")
        options = options.updated(**change)
    return options
