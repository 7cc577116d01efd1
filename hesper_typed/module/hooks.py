"""Forward hooks: functions that read or replace a layer's inputs or its output.

Python looks `__call__` up on the class. So a module is an instance of a subclass that runs hooks
for as long as it has any, and other modules pay nothing.
"""

import copyreg
import functools
from collections.abc import Callable
from typing import Any, Final, NamedTuple, Self

from hesper_typed.module.traversal import Stateful
from hesper_typed.runtime.interrupts import interrupts
from hesper_typed.shapes.errors import DTypeError, ShapeError
from hesper_typed.shapes.shape import Shape
from hesper_typed.tensor import Tensor
from hesper_typed.tree import children

_HOOKS: Final = "_forward_hooks"
"""The attribute that holds a module's hooks, as a tuple. It is absent while there are none."""
_UNHOOKED: Final = "_unhooked_class"
_RUNS_HOOKS: Final = "_runs_forward_hooks"


class Hook(NamedTuple):
    function: Callable[..., object]
    is_before: bool
    takes_keywords: bool


class HookHandle:
    """Removes the hook that it was returned for: by `remove()`, or at the end of a `with` block.

    Example:
        >>> layer = nn.Identity()
        >>> with layer.register_forward_hook(lambda layer, args, output: -output):
        ...     layer(ht.ones(2)).tolist()
        [-1.0, -1.0]
        >>> layer(ht.ones(2)).tolist()
        [1.0, 1.0]
    """

    def __init__(self, module: Stateful, hook: Hook) -> None:
        """Private: `register_forward_hook` and `register_forward_pre_hook` make one."""
        self._module, self._hook = module, hook

    def remove(self) -> None:
        """Removes the hook, if it is still there."""
        remove_hooks(self._module, lambda hook: hook is self._hook)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()


def add_hook(module: Stateful, hook: Hook, *, prepend: bool) -> HookHandle:
    if not callable(hook.function):
        raise TypeError(f"a hook must be callable, not a {type(hook.function).__name__}")
    others, kind = vars(module).get(_HOOKS, ()), type(module)
    hooked = kind if runs_hooks(kind) else _hooked_class(kind)
    with interrupts:
        object.__setattr__(module, "__class__", hooked)
        vars(module)[_HOOKS] = (hook, *others) if prepend else (*others, hook)
    return HookHandle(module, hook)


def remove_hooks(module: Stateful, is_removed: Callable[[Hook], bool]) -> None:
    kept = tuple(hook for hook in vars(module).get(_HOOKS, ()) if not is_removed(hook))
    with interrupts:
        vars(module)[_HOOKS] = kept
        if not kept:
            del vars(module)[_HOOKS]
            kind = type(module)
            object.__setattr__(module, "__class__", vars(kind).get(_UNHOOKED, kind))


def runs_hooks(kind: type) -> bool:
    """Whether the class's own `__call__` is the one that `intercept_calls` gives."""
    return _RUNS_HOOKS in vars(kind)


def intercept_calls(kind: type[Any]) -> None:
    """Makes a class, which inherits its `__call__`, run its instances' hooks around that."""

    @functools.wraps(kind.__call__, updated=())
    def call(self: Stateful, /, *args: object, **kwargs: object) -> object:
        inherited = super(kind, self).__call__
        # Where one such class extends another, the hooks run once, in the outer call.
        if (hooks := getattr(self, _HOOKS, None)) and getattr(self, _RUNS_HOOKS) is kind:
            return _call_with_hooks(self, inherited, hooks, args, kwargs)
        return inherited(*args, **kwargs)

    kind.__call__ = call
    setattr(kind, _RUNS_HOOKS, kind)


def _make_hooked_class(kind: type) -> type:
    """Its metaclass is its own, which lets `pickle` save the class as a call of `_class_for`."""
    meta: Any = type(f"Hooked{type(kind).__name__}", (type(kind),), {})
    copyreg.pickle(meta, lambda _: (_class_for, (kind,)))
    names = {name: getattr(kind, name) for name in ("__module__", "__qualname__", "__doc__")}
    hooked: type = meta(kind.__name__, (kind,), {**names, "__slots__": (), _UNHOOKED: kind})
    intercept_calls(hooked)
    return hooked


_hooked_class: Final[Callable[[type], type]] = functools.cache(_make_hooked_class)


def _class_for(kind: type) -> type:
    """Pickles call this."""
    return _hooked_class(kind)


def _call_with_hooks(
    module: Stateful,
    call: Callable[..., object],
    hooks: tuple[Hook, ...],
    args: tuple[object, ...],
    kwargs: dict[str, object],
) -> object:
    for hook in hooks:
        if hook.is_before:
            args, kwargs = _hooked_inputs(module, hook, args, kwargs)
    output = call(*args, **kwargs)
    for hook in hooks:
        if not hook.is_before:
            inputs = (args, kwargs) if hook.takes_keywords else (args,)
            if (replacement := hook.function(module, *inputs, output)) is not None:
                _require_alike(
                    f"the output of {type(module).__name__}", output, replacement, may_omit=False
                )
                output = replacement
    return output


def _hooked_inputs(
    module: Stateful, hook: Hook, args: tuple[object, ...], kwargs: dict[str, object]
) -> tuple[tuple[object, ...], dict[str, object]]:
    result = hook.function(module, *((args, kwargs) if hook.takes_keywords else (args,)))
    if result is None:
        return args, kwargs
    if not hook.takes_keywords:
        result = result if isinstance(result, tuple) else (result,), kwargs
    match result:
        case (tuple() as new_args, dict() as new_kwargs):
            _require_alike(
                f"an input of {type(module).__name__}", (args, kwargs), result, may_omit=True
            )
            return new_args, new_kwargs
    raise TypeError("with `with_kwargs`, a pre-hook returns None or the pair `(args, kwargs)`")


def _require_alike(what: str, old: object, new: object, *, may_omit: bool) -> None:
    """A hook keeps shapes and dtypes, so that what the checker proved of a model still holds."""
    problem = f"a hook replaced {what}"
    hint = "a hook must keep shapes and dtypes; to change them, use `set_submodule`"
    if isinstance(old, Tensor) and isinstance(new, Tensor):
        if old.shape != new.shape:
            raise ShapeError(f"{problem}, {Shape(old.shape)}, with {Shape(new.shape)}", hint)
        if old.dtype is not new.dtype:
            raise DTypeError(f"{problem}, {old.dtype}, with {new.dtype}", hint)
        return
    olds, news = children(old), children(new)
    if olds is not None and news is not None:
        replacements = dict(news)
        for key, child in olds:
            _require_alike(what, child, replacements.get(key), may_omit=may_omit)
    elif (olds is not None or isinstance(old, Tensor)) and not (may_omit and new is None):
        raise TypeError(f"{problem}, a {type(old).__name__}, with a {type(new).__name__}")
