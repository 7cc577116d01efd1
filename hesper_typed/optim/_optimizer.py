"""What all optimisers share: the learning rate, the state of each parameter, and the step."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from copy import copy
from numbers import Real
from typing import Any, Final, Self, TypeAlias

from numpy.typing import NDArray

from hesper_typed.module.base import Module, walk
from hesper_typed.module.state_dict import load_state
from hesper_typed.optim._pairing import Pair, paired
from hesper_typed.optim._schedules import Schedule
from hesper_typed.shapes.errors import ShapeError
from hesper_typed.shapes.shape import Shape
from hesper_typed.tensor import Tensor, asarray, eval, float32, int32, random, zeros
from hesper_typed.tensor.handle import assign, node_of
from hesper_typed.transforms.jit.tracer import is_tracing
from hesper_typed.tree import flatten

Update: TypeAlias = Callable[[Tensor, Tensor, list[Tensor]], tuple[Tensor, list[Tensor]]]
"""From a parameter, its gradient and its moments to the new parameter and moments, in `float32`."""

# These keys, and the names of the moments, are part of the checkpoint format.
_LR: Final = "lr"
_STEPS: Final = "steps"


class Optimizer(Module, ABC):
    """The base of `SGD`, `Adam` and `AdamW`. One that keeps moments serves only one model."""

    _kinds: tuple[str, ...] = ()
    """The names of the moments that are kept for each parameter."""

    def __init__(self, lr: float | Schedule) -> None:
        """Private: only these three classes extend this one."""
        # All that changes from step to step is a tensor, so that a jitted step is not retraced.
        self._rate = asarray(0.0)
        self._steps = asarray(0)
        self._moments: dict[str, dict[str, Tensor]] = {kind: {} for kind in self._kinds}
        # Parameters that have been stepped equally often share a count, and the work done on it.
        self._counts: dict[str, Tensor] = {}
        # Whose moments they are. Not weakly: `jit` has to see when it is passed another model.
        self._owners: dict[str, Tensor] = {}
        self.lr = lr

    @property
    def lr(self) -> float:
        """The learning rate of the next step. Set it to a number, a scalar tensor or a schedule."""
        return float(self._current_rate())

    @lr.setter
    def lr(self, value: float | Tensor | Schedule) -> None:
        if isinstance(value, Tensor):
            assign(self._rate, node_of(value.expect("").astype(float32)))
        elif not isinstance(value, Schedule):
            require_at_least_zero(lr=value)
            assign(self._rate, node_of(asarray(float(value))))
        self._schedule = value if isinstance(value, Schedule) else None

    @property
    def steps(self) -> int:
        """How many steps have been taken."""
        return int(self._steps)

    def step(self, model: object, grads: object) -> None:
        """Updates `model` in place. It is whatever was passed to `grad`, and `grads` the result."""
        pairs = paired(model, grads)
        claim(self, {pair.name: pair.parameter for pair in pairs})
        cohorts: dict[int, list[Pair]] = {}
        for pair in pairs:
            cohorts.setdefault(id(self._counts.get(pair.name)), []).append(pair)
        rate = self._current_rate()
        for cohort in cohorts.values():
            self._step_together(cohort, rate)
        assign(self._steps, node_of(self._steps + 1))
        if not is_tracing():
            # Or else the graph would grow with each step until something was read.
            eval(random.state, *_tensors_in(model), *_tensors_in(self))

    def state_dict(self) -> dict[str, Tensor]:
        """The step counts, the moments, and the learning rate unless a schedule gives it."""
        state = _by_key(self._steps, self._counts, self._moments)
        if self._schedule is None:
            state[_LR] = self._rate
        return {key: copy(tensor) for key, tensor in state.items()}

    def load_state_dict(
        self, state: Mapping[str, Tensor | NDArray[Any]], strict: bool = True
    ) -> Self:
        """Takes the state of another optimiser of this kind, or nothing if it does not fit.

        The moments then belong to the model that is stepped next.
        """
        shapes = self._shapes_in(state, strict)
        steps, rate = copy(self._steps), copy(self._rate)
        counts = {name: zeros((), dtype=int32) for name in shapes}
        moments = {kind: {name: zeros(shapes[name]) for name in shapes} for kind in self._kinds}
        wanted = _by_key(steps, counts, moments) | ({_LR: rate} if _LR in state else {})
        load_state(type(self).__name__, wanted, state, strict=strict)

        shared: dict[int, Tensor] = {}
        self._counts = {name: shared.setdefault(int(x), x) for name, x in counts.items()}
        self._steps, self._moments, self._owners = steps, moments, {}
        if _LR in state:
            self.lr = rate
        return self

    def __getstate__(self) -> dict[str, object]:
        """A copy leaves the model behind, and serves the one that it steps first."""
        return vars(self) | {"_owners": {}}

    @abstractmethod
    def _update(self, rate: Tensor, count: Tensor) -> Update:
        """The update of the parameters for which this is step number `count`, from 1."""

    def _current_rate(self) -> Tensor:
        schedule = self._schedule
        return self._rate if schedule is None else schedule.rate(self._steps.astype(float32))

    def _step_together(self, cohort: list[Pair], rate: Tensor) -> None:
        count = self._counts.get(cohort[0].name, zeros((), dtype=int32)) + 1
        update = self._update(rate, count.astype(float32))
        for name, parameter, gradient in cohort:
            moments = [
                kind.setdefault(name, zeros(parameter.shape)) for kind in self._moments.values()
            ]
            value, new = update(parameter.astype(float32), gradient.astype(float32), moments)
            for old, result in zip([parameter, *moments], [value, *new], strict=True):
                assign(old, node_of(result.astype(old.dtype)))
            if moments:
                self._counts[name] = count

    def _shapes_in(
        self, state: Mapping[str, Tensor | NDArray[Any]], strict: bool
    ) -> dict[str, tuple[int, ...]]:
        """The parameters that `state` has moments of. Unless `strict`, only those with all."""
        shapes = {}
        for key, value in state.items():
            kind, _, name = key.partition(".")
            is_whole = all(f"{each}.{name}" in state for each in (_STEPS, *self._kinds))
            if kind in self._kinds and (strict or is_whole):
                shapes[name] = tuple(value.shape)
        return shapes


def claim(optimizer: Optimizer, parameters: Mapping[str, Tensor]) -> None:
    """Makes the moments under these names those of these tensors, unless they are others'."""
    if not optimizer._kinds:
        return
    moments = optimizer._moments[optimizer._kinds[0]]
    for name, parameter in parameters.items():
        what = repr(name) if name else "the parameter"
        if name in moments and moments[name].shape != parameter.shape:
            raise ShapeError(
                f"{what} is {Shape(parameter.shape)}, but this optimiser has stepped one that "
                f"is {Shape(moments[name].shape)}",
                "give each model its own optimiser",
            )
        if optimizer._owners.get(name, parameter) is not parameter:
            raise ValueError(
                f"{what} is not the tensor whose moments this optimiser keeps: give each model "
                "its own optimiser, and change a parameter in place, as in `x[...] = new`; to "
                "pass the moments on, call `optimizer.load_state_dict(optimizer.state_dict())`"
            )
    optimizer._owners.update(parameters)


def require_at_least_zero(**values: float) -> None:
    for name, value in values.items():
        if not isinstance(value, Real):
            raise TypeError(f"{name} must be a number, not a {type(value).__name__}")
        if not 0 <= value < float("inf"):
            raise ValueError(f"{name} must be finite and at least 0, not {value}")


def _by_key(
    steps: Tensor, counts: dict[str, Tensor], moments: dict[str, dict[str, Tensor]]
) -> dict[str, Tensor]:
    kinds = {_STEPS: counts, **moments}
    return {_STEPS: steps} | {
        f"{kind}.{name}": x for kind, tensors in kinds.items() for name, x in tensors.items()
    }


def _tensors_in(tree: object) -> list[Tensor]:
    leaves, _ = flatten(tree, (Module,))
    below = [entry.value for leaf in leaves if isinstance(leaf, Module) for entry in walk(leaf)]
    return [each for each in (*leaves, *below) if isinstance(each, Tensor)]
