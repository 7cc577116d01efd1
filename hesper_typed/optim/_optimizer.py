"""What all optimisers share: the learning rate, the state of each parameter, and the step."""

from collections.abc import Callable, Mapping
from typing import Any, Self, TypeAlias

from numpy.typing import NDArray

from hesper_typed.optim._pairing import Pair, paired
from hesper_typed.optim._schedules import Schedule
from hesper_typed.shapes.errors import ShapeError
from hesper_typed.shapes.shape import Shape
from hesper_typed.tensor import Tensor, asarray, eval, float32, int32, random, zeros
from hesper_typed.tensor.pointer import assign, node_of
from hesper_typed.transforms.module import Module, walk
from hesper_typed.transforms.tracer import is_tracing
from hesper_typed.transforms.tree import flatten

Update: TypeAlias = Callable[[Tensor, Tensor, list[Tensor]], tuple[Tensor, list[Tensor]]]
"""From a parameter, its gradient and its moments to the new parameter and moments, in `float32`."""


class Optimizer(Module):
    """The base of the optimisers. It keeps its state by parameter name, so it serves one model.

    All that changes from step to step is a tensor, so that a jitted step is traced only once
    its state exists, and never again.
    """

    def __init__(self, lr: float | Schedule, moments: tuple[str, ...]) -> None:
        self.rate = asarray(0.0)
        self.taken = asarray(0)
        self.moments: dict[str, dict[str, Tensor]] = {kind: {} for kind in moments}
        # Parameters that have been stepped equally often share a count, and the work done on it.
        self.counts: dict[str, Tensor] = {}
        self.lr = lr

    @property
    def lr(self) -> float:
        """The learning rate of the next step. Set it to a number, a scalar tensor or a schedule."""
        return float(self._current_rate())

    @lr.setter
    def lr(self, value: float | Tensor | Schedule) -> None:
        if isinstance(value, Tensor):
            assign(self.rate, node_of(value.expect("").astype(float32)))
        elif not isinstance(value, Schedule):
            require_at_least_zero(lr=value)
            assign(self.rate, node_of(asarray(float(value))))
        self._schedule = value if isinstance(value, Schedule) else None

    @property
    def steps(self) -> int:
        """How many steps have been taken."""
        return int(self.taken)

    def step(self, model: object, grads: object) -> None:
        """Updates `model` in place. It is whatever was passed to `grad`, and `grads` the result."""
        pairs = paired(model, grads)
        for pair in pairs:
            self._check_moments(pair)
        cohorts: dict[int | None, list[Pair]] = {}
        for pair in pairs:
            count = self.counts.get(pair.name)
            cohorts.setdefault(None if count is None else id(count), []).append(pair)
        rate = self._current_rate()
        for cohort in cohorts.values():
            self._step_together(cohort, rate)
        assign(self.taken, node_of(self.taken + 1))
        if not is_tracing():
            # Or else the graph would grow with each step until something was read.
            eval(random.state, *_tensors_in(model), *_tensors_in(self))

    def load_state_dict(
        self, state: Mapping[str, Tensor | NDArray[Any]], strict: bool = True
    ) -> Self:
        """Takes the state of another optimiser of this class, or nothing if it does not fit."""
        names = [key.removeprefix("counts.") for key in state if key.startswith("counts.")]
        first = next(iter(self.moments), None)
        shapes = {
            name: getattr(state.get(f"moments.{first}.{name}"), "shape", ()) for name in names
        }
        before = self.moments, self.counts
        self.moments = {kind: {n: zeros(shapes[n]) for n in names} for kind in self.moments}
        self.counts = {name: zeros((), dtype=int32) for name in names}
        try:
            super().load_state_dict(state, strict)
        except BaseException:
            self.moments, self.counts = before
            raise
        shared: dict[int, Tensor] = {}
        self.counts = {name: shared.setdefault(int(x), x) for name, x in self.counts.items()}
        return self

    def _update(self, rate: Tensor, count: Tensor) -> Update:
        """The update of the parameters for which this is step number `count`, from 1."""
        raise NotImplementedError

    def _current_rate(self) -> Tensor:
        schedule = self._schedule
        return self.rate if schedule is None else schedule.rate(self.taken.astype(float32))

    def _check_moments(self, pair: Pair) -> None:
        for moments in self.moments.values():
            if pair.name in moments and moments[pair.name].shape != pair.parameter.shape:
                raise ShapeError(
                    f"{pair.name!r} is {Shape(pair.parameter.shape)}, but this optimiser has "
                    f"stepped one that is {Shape(moments[pair.name].shape)}",
                    "give each model its own optimiser",
                )

    def _step_together(self, cohort: list[Pair], rate: Tensor) -> None:
        count = self.counts.get(cohort[0].name, zeros((), dtype=int32)) + 1
        update = self._update(rate, count.astype(float32))
        for name, parameter, gradient in cohort:
            moments = [
                kind.setdefault(name, zeros(parameter.shape)) for kind in self.moments.values()
            ]
            value, new = update(parameter.astype(float32), gradient.astype(float32), moments)
            for old, result in zip([parameter, *moments], [value, *new], strict=True):
                assign(old, node_of(result.astype(old.dtype)))
            self.counts[name] = count


def require_at_least_zero(**values: float) -> None:
    for name, value in values.items():
        if not 0 <= value < float("inf"):
            raise ValueError(f"{name} must be finite and at least 0, not {value}")


def _tensors_in(tree: object) -> list[Tensor]:
    leaves, _ = flatten(tree, (Module,))
    below = [entry.value for leaf in leaves if isinstance(leaf, Module) for entry in walk(leaf)]
    return [each for each in (*leaves, *below) if isinstance(each, Tensor)]
