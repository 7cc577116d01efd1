"""`Optimizer`: the learning rate, the state of each parameter, and the atomic step."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from copy import copy
from dataclasses import dataclass, field
from typing import Any, Concatenate, Final, Literal, ParamSpec, Self, TypeAlias, TypeVar, overload

from numpy.typing import NDArray

from hesper_typed.module.base import Module
from hesper_typed.module.state_dict import UnmatchedKeys, load_state
from hesper_typed.module.traversal import tensors_in
from hesper_typed.optim import _master_copies
from hesper_typed.optim._groups import Group, group_numbers, require_at_least_zero
from hesper_typed.optim._loss_scaling import (
    LossScaling,
    ScaleState,
    are_finite,
    scaled_value_and_grad,
)
from hesper_typed.optim._master_copies import Master, full_precision
from hesper_typed.optim._pairing import Pair, all_tensors, paired
from hesper_typed.optim._schedules import Schedule
from hesper_typed.runtime.interrupts import interrupts
from hesper_typed.shapes.errors import ShapeError
from hesper_typed.shapes.shape import Shape
from hesper_typed.tensor import Tensor, asarray, eval, float16, float32, int32, random, where, zeros
from hesper_typed.tensor.handle import assign, node_of
from hesper_typed.tensor.rollback import verified
from hesper_typed.transforms.jit.tracer import is_tracing

P = ParamSpec("P")
Aux = TypeVar("Aux")

Update: TypeAlias = Callable[[Tensor, Tensor, list[Tensor]], tuple[Tensor, list[Tensor]]]
"""From a parameter, its gradient and its moments to the new parameter and moments, in `float32`."""

# These keys, and the names of the moments, are part of the checkpoint format.
_LR: Final = "lr"
_STEPS: Final = "steps"
MASTER: Final = "master"
LOSS_SCALING: Final = "loss_scaling"


@dataclass
class _Transaction:
    """What a step will change. It is built and computed first, and only then committed."""

    writes: list[tuple[Tensor, Tensor]] = field(default_factory=list)
    """Each tensor, and its new value."""
    counts: dict[str, Tensor] = field(default_factory=dict)
    moments: dict[str, list[Tensor]] = field(default_factory=dict)
    masters: dict[str, Tensor] = field(default_factory=dict)
    is_taken: Tensor | None = None
    """With loss scaling, whether every gradient is finite. Only the device knows."""

    def unless_skipped(self, new: Tensor, old: Tensor) -> Tensor:
        return new if self.is_taken is None else where(self.is_taken, new, old)


class Optimizer(Module, ABC):
    """The base of `SGD`, `Adam` and `AdamW`. One that keeps moments serves only one model.

    Its state is `float32`, and includes a master copy of each `float16` parameter, so that steps
    too small to move the parameter still add up.

    Example:
        >>> x, optimizer = ht.ones((), dtype=ht.float16), optim.SGD(1e-4)
        >>> for _ in range(20):
        ...     optimizer.step(x, ht.ones(()))
        >>> round(x.item(), 3), optimizer.steps
        (0.998, 20)
    """

    _kinds: tuple[str, ...] = ()
    """The names of the moments that are kept for each parameter."""
    _weight_decay: float
    # The pickles of version 0.1.0 have none of these.
    _groups: tuple[Group, ...] = ()
    _loss_scaling: LossScaling | None = None
    _scale_state: ScaleState | None = None

    def __init__(
        self,
        lr: float | Schedule,
        groups: Iterable[Group] = (),
        loss_scaling: LossScaling | None = None,
    ) -> None:
        """Private: only these three classes extend this one."""
        self.groups = groups
        if loss_scaling is not None:
            if not isinstance(loss_scaling, LossScaling):
                raise TypeError(f"loss_scaling must be a `LossScaling()`, not {loss_scaling!r}")
            self._loss_scaling, self._scale_state = loss_scaling, ScaleState.initial(loss_scaling)
        # All that changes from step to step is a tensor, so that a jitted step is not retraced.
        self._rate = asarray(0.0)
        self._steps = asarray(0)
        self._moments: dict[str, dict[str, Tensor]] = {kind: {} for kind in self._kinds}
        # Parameters that have been stepped equally often share a count, and the work done on it.
        self._counts: dict[str, Tensor] = {}
        # The parameters that the moments belong to. Held strongly, so that `jit` sees a new model.
        self._owners: dict[str, Tensor] = {}
        self._masters: list[Master] = []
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
        """How many steps have been taken, with those that loss scaling skipped."""
        return int(self._steps)

    @property
    def groups(self) -> tuple[Group, ...]:
        """The parameter groups. Setting them keeps the moments, and `jit` traces again."""
        return self._groups

    @groups.setter
    def groups(self, groups: Iterable[Group]) -> None:
        given = (groups,) if isinstance(groups, Group) else tuple(groups)
        for group in given:
            if not isinstance(group, Group):
                raise TypeError(f"expected `optim.Group`s, got a {type(group).__name__}")
        self._groups = given

    @property
    def loss_scale(self) -> float:
        """The factor on the next loss, which is 1 without loss scaling."""
        return 1.0 if self._scale_state is None else float(self._scale_state.scale)

    @property
    def skipped_steps(self) -> int:
        """How many steps loss scaling has skipped, because a gradient was not finite."""
        return 0 if self._scale_state is None else int(self._scale_state.skipped_steps)

    @overload
    def value_and_grad(
        self, function: Callable[Concatenate[Any, P], Tensor], *, has_aux: Literal[False] = False
    ) -> Callable[Concatenate[Any, P], tuple[Tensor, Any]]: ...
    @overload
    def value_and_grad(
        self, function: Callable[Concatenate[Any, P], tuple[Tensor, Aux]], *, has_aux: Literal[True]
    ) -> Callable[Concatenate[Any, P], tuple[tuple[Tensor, Aux], Any]]: ...
    def value_and_grad(
        self, function: Callable[..., Any], *, has_aux: bool = False
    ) -> Callable[..., Any]:
        """`ht.value_and_grad`, with the backward pass at this optimiser's loss scale.

        The loss and the gradients come back unscaled, ready to log, accumulate or clip. The
        gradients are `float32`, and with loss scaling are NaN where they overflowed.

        Args:
            function: It returns a floating scalar.
            has_aux: Whether it returns a pair instead, of that scalar and anything else.

        Example:
            >>> optimizer = optim.SGD(0.1, loss_scaling=optim.LossScaling(1024))
            >>> value, gradient = optimizer.value_and_grad(lambda x: x * x)(ht.asarray(3.0))
            >>> value.item(), gradient.item()
            (9.0, 6.0)
        """

        def differentiated(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
            scale = None if self._scale_state is None else self._scale_state.scale
            return scaled_value_and_grad(function, has_aux, scale, *args, **kwargs)

        return differentiated

    def step(self, model: object, grads: object) -> None:
        """Updates `model` in place: wholly or, on Ctrl-C or any error, not at all.

        If memory runs out, what the forward pass wrote to the model and is not yet computed, such
        as batch norm's statistics, is dropped too, so the model can go on with a smaller batch.
        With loss scaling, gradients that are not all finite change no parameter or moment.

        Args:
            model: Whatever was passed to `grad`: a module, a tensor or a container of them.
            grads: What `grad` gave for it, perhaps clipped.

        Raises:
            ValueError: The gradients' names are not the parameters', this optimiser keeps the
                moments of another model, or a group's name selects nothing.
            IndexError: Outside `jit`, the gradients depend on an index that is out of range.
        """
        pairs = paired(model, grads)
        parameters = {pair.name: pair.parameter for pair in pairs}
        _check_owners(self, parameters)
        numbers = group_numbers(self._groups, all_tensors(model)) if self._groups else {}
        transaction = self._prepare(pairs, numbers, _master_copies.find(self._masters, parameters))
        if not is_tracing():
            self._compute(transaction, model)
        with interrupts:
            self._commit(transaction, parameters)

    def state_dict(self) -> dict[str, Tensor]:
        """The step counts, moments, master copies and loss scale, and the rate unless scheduled."""
        masters = {name: master for name, _, master in self._masters}
        state = _by_key(self._steps, {_STEPS: self._counts, **self._moments, MASTER: masters})
        state |= _scale_by_key(self._scale_state)
        if self._schedule is None:
            state[_LR] = self._rate
        return {key: copy(tensor) for key, tensor in state.items()}

    def load_state_dict(
        self, state: Mapping[str, Tensor | NDArray[Any]], strict: bool = True
    ) -> Self:
        """Takes the state of another optimiser of this kind, or nothing if it does not fit.

        The state then belongs to the model that is stepped next.

        Args:
            state: What `state_dict` gave. A `float16` parameter that has no master copy there
                starts from its own value. If it has no loss scale, this optimiser keeps its own.
            strict: If false, unknown entries and parameters with only some moments are left out.
        """
        shapes = self._shapes_in(state, strict)
        steps, rate = copy(self._steps), copy(self._rate)
        counts = {name: zeros((), dtype=int32) for name in shapes}
        moments = {kind: {name: zeros(shapes[name]) for name in shapes} for kind in self._kinds}
        masters = {
            key.removeprefix(f"{MASTER}."): zeros(tuple(value.shape))
            for key, value in state.items()
            if key.startswith(f"{MASTER}.")
        }
        wanted = _by_key(steps, {_STEPS: counts, **moments, MASTER: masters})
        wanted |= {_LR: rate} if _LR in state else {}
        scale = self._scale_state and ScaleState(*map(copy, self._scale_state))
        if any(key.startswith(f"{LOSS_SCALING}.") for key in state):
            wanted |= _scale_by_key(scale)
        load_state(type(self).__name__, wanted, state, strict=strict)

        shared: dict[int, Tensor] = {}
        counts = {name: shared.setdefault(int(x), x) for name, x in counts.items()}
        with interrupts:
            self._steps, self._counts, self._moments, self._owners = steps, counts, moments, {}
            self._masters = [(name, None, master) for name, master in masters.items()]
            self._scale_state = scale
            if _LR in state:
                self.lr = rate
        return self

    def unmatched_keys(self, state: Mapping[str, object]) -> UnmatchedKeys:
        """The entries that `state` lacks for its parameters, and those that this method ignores."""
        parts = [key.partition(".") for key in state]
        names = dict.fromkeys(name for kind, _, name in parts if kind in self._kinds)
        needed = [_STEPS, *(f"{kind}.{name}" for kind in (_STEPS, *self._kinds) for name in names)]
        known = {_LR, *needed, *(key for key in state if key.startswith(f"{MASTER}."))}
        known |= _scale_by_key(self._scale_state).keys()
        missing = [key for key in needed if key not in state]
        return UnmatchedKeys(missing, [key for key in state if key not in known])

    def __getstate__(self) -> dict[str, object]:
        """A copy leaves the model behind, and serves the one that it steps first."""
        masters = {name: (name, None, master) for name, _, master in self._masters}
        return vars(self) | {"_owners": {}, "_masters": list(masters.values())}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update({"_masters": []} | state)  # Version 0.1.0 kept no master copies.

    @abstractmethod
    def _update(self, rate: Tensor, count: Tensor, decay: float) -> Update:
        """The update of the parameters for which this is step number `count`, from 1."""

    def _current_rate(self) -> Tensor:
        schedule = self._schedule
        return self._rate if schedule is None else schedule.rate(self._steps.astype(float32))

    def _prepare(
        self, pairs: list[Pair], numbers: dict[int, int], masters: dict[str, Tensor]
    ) -> _Transaction:
        """Builds the step's graph, and changes nothing. `numbers` is from `group_numbers`."""
        transaction = _Transaction([(self._steps, self._steps + 1)], masters=masters)
        if self._loss_scaling and self._scale_state:
            transaction.is_taken = are_finite(pair.gradient for pair in pairs)
            following = self._scale_state.after_step(self._loss_scaling, transaction.is_taken)
            transaction.writes += zip(self._scale_state, following, strict=True)
        cohorts: dict[int, list[Pair]] = {}
        for pair in pairs:
            cohorts.setdefault(id(self._counts.get(pair.name)), []).append(pair)
        rate = self._current_rate()
        for cohort in cohorts.values():
            before = self._counts.get(cohort[0].name, zeros((), dtype=int32))
            count = before + 1
            after = transaction.unless_skipped(count, before)
            updates: dict[int | None, Update] = {}
            for pair in cohort:
                if (number := numbers.get(id(pair.parameter))) not in updates:
                    own_rate, decay = self._settings(number, rate)
                    updates[number] = self._update(own_rate, count.astype(float32), decay)
                self._prepare_parameter(pair, updates[number], transaction)
                if self._kinds:
                    transaction.counts[pair.name] = after
        return transaction

    def _settings(self, number: int | None, rate: Tensor) -> tuple[Tensor, float]:
        """The learning rate and weight decay of a group, or of the parameters that are in none."""
        if number is None:
            return rate, self._weight_decay
        group = self._groups[number]
        if isinstance(group.lr, Schedule):
            rate = group.lr.rate(self._steps.astype(float32))
        elif group.lr is not None:
            rate = asarray(float(group.lr))
        decay = self._weight_decay if group.weight_decay is None else group.weight_decay
        return rate * group.lr_scale, decay

    def _prepare_parameter(self, pair: Pair, update: Update, transaction: _Transaction) -> None:
        name, parameter, gradient = pair
        moments = transaction.moments[name] = [
            kind[name] if name in kind else zeros(parameter.shape)
            for kind in self._moments.values()
        ]
        start = full_precision(parameter, transaction.masters.get(name))
        value, new_moments = update(start, gradient.astype(float32), moments)
        value = transaction.unless_skipped(value, start)
        new_moments = list(map(transaction.unless_skipped, new_moments, moments))
        for old, new in zip([parameter, *moments], [value, *new_moments], strict=True):
            transaction.writes.append((old, new.astype(old.dtype, copy=False)))
        if parameter.dtype is float16:
            transaction.writes.append((transaction.masters.setdefault(name, value), value))

    def _compute(self, transaction: _Transaction, model: object) -> None:
        """Computes the new values beside the old.

        The model's other tensors are computed too, or their graphs would grow with each step.
        """
        written = {id(old) for old, _ in transaction.writes}
        others = [x for x in tensors_in((model, self)) if id(x) not in written]
        counts = {id(count): count for count in transaction.counts.values()}
        values = [new for _, new in transaction.writes]
        with verified(list(map(node_of, values)), others):
            eval(random.state, *values, *counts.values(), *others)

    def _commit(self, transaction: _Transaction, parameters: dict[str, Tensor]) -> None:
        for old, new in transaction.writes:
            assign(old, node_of(new))
        self._counts.update(transaction.counts)
        for name, moments in transaction.moments.items():
            for kind, moment in zip(self._moments.values(), moments, strict=True):
                kind[name] = moment
        if self._kinds:
            self._owners.update(parameters)
        _master_copies.record(self._masters, parameters, transaction.masters)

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
    """Binds the moments under these names to these tensors. Raises if they belong to others."""
    _check_owners(optimizer, parameters)
    if optimizer._kinds:
        optimizer._owners.update(parameters)


def _check_owners(optimizer: Optimizer, parameters: Mapping[str, Tensor]) -> None:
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


def _scale_by_key(state: ScaleState | None) -> dict[str, Tensor]:
    return {f"{LOSS_SCALING}.{name}": x for name, x in (state._asdict() if state else {}).items()}


def _by_key(steps: Tensor, kinds: dict[str, dict[str, Tensor]]) -> dict[str, Tensor]:
    return {_STEPS: steps} | {
        f"{kind}.{name}": x for kind, tensors in kinds.items() for name, x in tensors.items()
    }
