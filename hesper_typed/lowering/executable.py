"""The product of lowering: a program as plain data, with no graph node and no device object."""

import functools
from dataclasses import asdict, dataclass
from typing import Any, Final, Literal, NamedTuple, Self, TypeAlias

from hesper_typed.lowering.ir.plan import Binding, Cost, Launch
from hesper_typed.shapes.dtypes import DType

FORMAT: Final = 1
"""The version of what `Executable.to_dict` gives."""

Role: TypeAlias = Literal["input", "weight", "state"]
"""An input is passed to each run, and a weight is set once. State is carried from run to run: its
next value is the output of the same name."""


class Input(NamedTuple):
    name: str
    role: Role
    shape: tuple[int, ...]
    dtype: DType
    dependents: int
    """A bit mask of the outputs that are computed from it, and so inherit its failed checks."""


class Output(NamedTuple):
    name: str
    shape: tuple[int, ...]
    dtype: DType
    buffer: int
    """It may be an input's buffer, either unchanged or written in place."""


class Check(NamedTuple):
    """An `IndexCheck`, with the outputs that it affects as a bit mask."""

    buffer: int
    size: int
    dtype: DType
    affects: int
    failure: str | None


@dataclass(frozen=True)
class Executable:
    """Launches to run in order, over numbered buffers. Input `i` is in buffer `i`."""

    buffers: tuple[int, ...]
    """The size of each in bytes. Those that are not inputs need not be initialised.

    One over the target's largest buffer can be held in segments: no binding spans two.
    """
    inputs: tuple[Input, ...]
    outputs: tuple[Output, ...]
    launches: tuple[Launch[int], ...]
    checks: tuple[Check, ...]

    @functools.cached_property
    def overwritten(self) -> frozenset[int]:
        """The inputs that are written in place. A caller that still needs one passes a copy."""
        bindings = (binding for launch in self.launches for binding in launch.bindings)
        written = {binding.buffer for binding in bindings if binding.is_writable}
        return frozenset(buffer for buffer in written if buffer < len(self.inputs))

    def to_dict(self) -> dict[str, Any]:
        """The same as JSON's types. Launches refer to their WGSL by its index in `sources`."""
        sources = dict.fromkeys(launch.wgsl for launch in self.launches)
        numbers = {wgsl: number for number, wgsl in enumerate(sources)}
        return {
            "format": FORMAT,
            "buffers": list(self.buffers),
            "inputs": [
                _fields(x, shape=[*x.shape], dependents=hex(x.dependents)) for x in self.inputs
            ],
            "outputs": [_fields(x, shape=[*x.shape]) for x in self.outputs],
            "checks": [_fields(x, affects=hex(x.affects)) for x in self.checks],
            "sources": list(sources),
            "launches": [_launch_to_dict(x, numbers[x.wgsl]) for x in self.launches],
        }

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        """The inverse of `to_dict`."""
        if (version := data.get("format")) != FORMAT:
            raise ValueError(f"the executable has format {version!r}, and only {FORMAT} is known")
        inputs = (
            Input(x["name"], x["role"], *_type_of(x), int(x["dependents"], 16))
            for x in data["inputs"]
        )
        outputs = (Output(x["name"], *_type_of(x), x["buffer"]) for x in data["outputs"])
        checks = (
            Check(x["buffer"], x["size"], DType(x["dtype"]), int(x["affects"], 16), x["failure"])
            for x in data["checks"]
        )
        launches = (_launch_from_dict(x, data["sources"]) for x in data["launches"])
        return cls(
            tuple(data["buffers"]), tuple(inputs), tuple(outputs), tuple(launches), tuple(checks)
        )


def _fields(record: Input | Output | Check, **encoded: object) -> dict[str, object]:
    return record._asdict() | {"dtype": record.dtype.value} | encoded


def _type_of(fields: dict[str, Any]) -> tuple[tuple[int, ...], DType]:
    return tuple(fields["shape"]), DType(fields["dtype"])


def _launch_to_dict(launch: Launch[int], source: int) -> dict[str, object]:
    accumulator = launch.cost.accumulator
    return {
        "name": launch.name,
        "source": source,
        "parameters": launch.parameters.hex(),
        "bindings": [asdict(binding) for binding in launch.bindings],
        "workgroups": list(launch.workgroups),
        "cost": asdict(launch.cost) | {"accumulator": accumulator and accumulator.value},
    }


def _launch_from_dict(fields: dict[str, Any], sources: list[str]) -> Launch[int]:
    accumulator = fields["cost"]["accumulator"]
    return Launch(
        fields["name"],
        sources[fields["source"]],
        bytes.fromhex(fields["parameters"]),
        tuple(Binding(**binding) for binding in fields["bindings"]),
        tuple(fields["workgroups"]),
        Cost(**fields["cost"] | {"accumulator": accumulator and DType(accumulator)}),
    )
