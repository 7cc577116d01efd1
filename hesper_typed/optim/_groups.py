"""Parameter groups: which parameters have a learning rate or a weight decay of their own."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Real

from hesper_typed.module.submodules import pattern_hint, selects
from hesper_typed.optim._schedules import Schedule
from hesper_typed.tensor import Tensor


@dataclass(frozen=True)
class Group:
    """Settings for some of the parameters, to pass among an optimiser's `groups`.

    A parameter belongs to the first group that selects it, under any of its names. What a group
    does not set is the optimiser's.

    Args:
        select: A name, a list of names, or a function of a parameter's dotted name and the
            parameter. A name selects those that have it as whole parts of theirs, as `"bias"` or
            `"layers.0"`. `*` is any text, and a leading dot ties a name to the root. A step raises
            `ValueError` if a name selects no tensor, frozen or not.
        lr: The learning rate, or a `Schedule`.
        lr_scale: A factor on the rate, by which a group can follow the optimiser's schedule.
        weight_decay: The weight decay.

    Example:
        >>> weights = {"body": ht.ones(()), "head": ht.ones(())}
        >>> optimizer = optim.SGD(0.125, groups=[optim.Group("head", lr=0.5)])
        >>> optimizer.step(weights, {"body": ht.ones(()), "head": ht.ones(())})
        >>> weights["body"].item(), weights["head"].item()
        (0.875, 0.5)
    """

    select: str | Sequence[str] | Callable[[str, Tensor], bool]
    _: KW_ONLY
    lr: float | Schedule | None = None
    lr_scale: float = 1.0
    weight_decay: float | None = None

    def __post_init__(self) -> None:
        if not callable(self.select):
            names = self._names
            if not (isinstance(names, Sequence) and all(isinstance(x, str) for x in names)):
                raise TypeError("a group selects by a name, a list of names or a function")
        elif hasattr(self.select, "parameters"):
            raise TypeError("a group selects a layer by its name, and does not take the layer")
        lr = 0 if self.lr is None or isinstance(self.lr, Schedule) else self.lr
        require_at_least_zero(lr=lr, lr_scale=self.lr_scale, weight_decay=self.weight_decay or 0)

    @property
    def _names(self) -> Sequence[str]:
        assert not callable(self.select)
        return (self.select,) if isinstance(self.select, str) else self.select


def group_numbers(groups: Sequence[Group], tensors: Mapping[str, Tensor]) -> dict[int, int]:
    """The position of each selected tensor's group, by the tensor's `id`."""
    numbers: dict[int, int] = {}
    for number, group in enumerate(groups):
        for name in _selected(group, tensors):
            numbers.setdefault(id(tensors[name]), number)
    return numbers


def _selected(group: Group, tensors: Mapping[str, Tensor]) -> list[str]:
    if callable(group.select):
        return [name for name, tensor in tensors.items() if group.select(name, tensor)]
    selected = []
    for pattern in group._names:
        if not (found := [name for name in tensors if selects(pattern, name)]):
            hint = pattern_hint(pattern, tensors)
            raise ValueError(f"the group {pattern!r} selects no tensor of the model{hint}")
        selected += found
    return selected


def require_at_least_zero(**values: float) -> None:
    for name, value in values.items():
        if not isinstance(value, Real):
            raise TypeError(f"{name} must be a number, not a {type(value).__name__}")
        if not 0 <= value < float("inf"):
            raise ValueError(f"{name} must be finite and at least 0, not {value}")
