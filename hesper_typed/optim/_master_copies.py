"""`float32` master copies of `float16` parameters, in which steps below one ulp add up."""

import weakref
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from hesper_typed.tensor import Tensor, float16, float32, where

Master: TypeAlias = tuple[str, Tensor | None, Tensor]
"""A parameter's name, the parameter, and its master copy.

A copy belongs to the tensor, since plain SGD may step several under one name. One that was loaded
or unpickled has no parameter yet, and goes to the next of that name.
"""


def full_precision(parameter: Tensor, master: Tensor | None) -> Tensor:
    """The `float32` value to step from: the master copy, wherever it still rounds to `parameter`.

    Elsewhere the parameter has been written since the last step, and wins. Comparing on the
    device notices every kind of write, under `jit` too, and fuses with the update.
    """
    if master is None:
        return parameter.astype(float32)
    return where(master.astype(parameter.dtype) == parameter, master, parameter.astype(float32))


def find(masters: Sequence[Master], parameters: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The master copies that the `float16` ones among `parameters` have, by name."""
    owned = {id(owner): master for _, owner, master in masters}
    unclaimed = {name: master for name, owner, master in masters if owner is None}
    return {
        name: master
        for name, x in parameters.items()
        if (master := owned.get(id(x), unclaimed.get(name))) is not None
        and (x.shape, x.dtype) == (master.shape, float16)
    }


def record(
    masters: list[Master], parameters: Mapping[str, Tensor], copies: Mapping[str, Tensor]
) -> None:
    """Makes `copies` the master copies of `parameters`, and the latest under their names."""
    latest = [(name, parameters[name], master) for name, master in copies.items()]
    if _identities(masters) == _identities(latest):
        return  # The usual case. A list that is left alone is one less for `jit` to refill.
    stepped = set(map(id, parameters.values()))
    masters[:] = [
        (name, owner, master)
        for name, owner, master in masters
        if (name not in parameters if owner is None else id(owner) not in stepped)
    ]
    _drop_orphans(masters)
    masters += latest


def _identities(masters: Sequence[Master]) -> list[tuple[str, int, int]]:
    return [(name, id(owner), id(master)) for name, owner, master in masters]


def _drop_orphans(masters: list[Master]) -> None:
    """Forgets the parameters that nothing else refers to.

    They are held weakly only for this moment, as `jit` has to see which argument each one is.
    """
    weak = [(name, None if x is None else weakref.ref(x), master) for name, x, master in masters]
    masters.clear()
    for name, reference, master in weak:
        owner = None if reference is None else reference()
        if reference is None or owner is not None:
            masters.append((name, owner, master))
