"""The ways to make a shader: `compute` and `function` for Python, and `wgsl` for WGSL."""

import functools
import inspect
import typing
from collections.abc import Callable, Hashable, Sequence
from types import TracebackType
from typing import NamedTuple, TypeVar, cast

from hesper_typed.shader import arrays
from hesper_typed.shader.builder import Builder, current
from hesper_typed.shader.errors import KernelError
from hesper_typed.shader.identifiers import identifier
from hesper_typed.shader.operators import Value, unwrap, wrap
from hesper_typed.shader.program import Compute, Parameter, Program, Uniform, as_extent, compiled
from hesper_typed.shader.source import Source
from hesper_typed.shader.statements import Interpreter
from hesper_typed.shader.values import type_of
from hesper_typed.wgsl import expression as e
from hesper_typed.wgsl.expression import Expr
from hesper_typed.wgsl.types import BOOL, F32, I32, U32, Type

F = TypeVar("F", bound=Callable[..., object])


def compute(*, workgroup: int | Sequence[int]) -> Callable[[Callable[..., None]], Compute]:
    """Makes a compute shader of a function that says what one invocation does.

    The function's parameters are buffers (`Input[f32]`, `Output[f32]`, `Atomic[u32]`) and numbers
    (`f32`, `i32`, `u32`, `bool_`). It is compiled from its source when first used, and its globals
    are read then.

    Args:
        workgroup: The number of invocations in a workgroup: `x`, `(x, y)` or `(x, y, z)`.

    Returns:
        A decorator, whose result is for `ht.launch`.

    Raises:
        KernelError: If Python has no source for the function, or, on first use, if the function
            does something that a device cannot.

    Example:
        >>> from hesper_typed.shader import Input, Output, f32
        >>> @shader.compute(workgroup=64)
        ... def scale(x: Input[f32], factor: f32, out: Output[f32]) -> None:
        ...     i = shader.global_id().x
        ...     if i < out.size:
        ...         out[i] = x[i] * factor
        >>> @ht.kernel
        ... def run(x: Float[Tensor, "n"]) -> Float[Tensor, "n"]:
        ...     return ht.launch(scale, x, 10.0, threads=x.size)
        >>> run(ht.asarray([1.0, 2.0, 3.0])).tolist()
        [10.0, 20.0, 30.0]
    """
    size = as_extent(workgroup, "workgroup", 1)
    return lambda function: Compute(functools.partial(_build, Source(function), size))


def wgsl(source: str, *, name: str = "raw_shader") -> Compute:
    """Makes a shader of a WGSL module with one `@compute` function.

    `ht.launch` passes a tensor for each `var<storage>` and a number for each member of the
    `var<uniform>`, in the order of their declarations. Each `var<storage, read_write>` is an
    output. WGSL that does not compile raises `ht.CompileError` at the launch.

    Args:
        source: The module. Its group and binding numbers do not matter.
        name: What traces and errors call the shader.

    Raises:
        KernelError: If there is not exactly one `@compute` function, if there are several uniforms
            or one that holds anything but `f32`, `i32` and `u32`, or if only some invocations
            reach a barrier.

    Example:
        >>> count = shader.wgsl('''
        ...     @group(0) @binding(0) var<storage, read_write> out: array<i32>;
        ...     @compute @workgroup_size(4)
        ...     fn main(@builtin(local_invocation_index) i: u32) { out[i] = i32(i); }
        ... ''')
        >>> @ht.kernel
        ... def run() -> Int[Tensor, "4"]:
        ...     return ht.launch(count, workgroups=1)
        >>> run().tolist()
        [0, 1, 2, 3]
    """
    # Imported here, since most programs never need the parser.
    from hesper_typed.shader.from_wgsl import program_from_wgsl, source_text

    return compiled(program_from_wgsl(source_text(source), identifier(name)))


def _build(source: Source, workgroup: tuple[int, int, int]) -> Program:
    builder = Builder(source.origin)
    try:
        with builder.building():
            parameters, arguments = _declare(builder, source)
            Interpreter(builder, source).run(arguments)
    except Exception as error:
        error.add_note(f"in the shader at {builder.origin}")
        error.__traceback__ = _users_frames(error.__traceback__)
        raise
    return builder.finish(identifier(source.tree.name), parameters, workgroup)


def _declare(builder: Builder, source: Source) -> tuple[tuple[Parameter, ...], dict[str, object]]:
    hints = source.hints()
    parameters: list[Parameter] = []
    arguments: dict[str, object] = {}
    for name, declared in inspect.signature(source.function).parameters.items():
        if declared.default is not declared.empty:
            raise KernelError(f"`{name}` cannot have a default; give it to the `ht.kernel`")
        kind, type = typing.get_origin(hints.get(name)), type_of(hints.get(name))
        if kind in (arrays.Input, arrays.Output, arrays.Atomic):
            (element,) = typing.get_args(hints[name])
            binding = 1 + sum(parameter.role != "number" for parameter in parameters)
            arguments[name] = arrays.bind(kind, name, element, binding)
            is_input = kind is arrays.Input
            parameters.append(Parameter(name, "input" if is_input else "output", type_of(element)))
        elif type is not None and type in (F32, I32, U32, BOOL):
            word = builder.uniform(Uniform(name), name, U32 if type == BOOL else type)
            arguments[name] = wrap(e.cast(word, type.dtype))
            parameters.append(Parameter(name, "number", type))
        else:
            raise KernelError(
                f"annotate `{name}` as a buffer, such as `Input[f32]`, `Output[f32]` or "
                "`Atomic[u32]`, or as a number: `f32`, `i32`, `u32` or `bool_`"
            )
    return tuple(parameters), arguments


def _users_frames(traceback: TracebackType | None) -> TracebackType | None:
    """The traceback without the frames of the shader compiler."""
    kept = []
    while traceback is not None:
        module = traceback.tb_frame.f_globals.get("__name__", "")
        if not module.startswith(("hesper_typed.shader.", "hesper_typed.wgsl.", "contextlib")):
            kept.append(traceback)
        traceback = traceback.tb_next
    for entry in reversed(kept):
        traceback = TracebackType(traceback, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return traceback


class _Function(NamedTuple):
    name: str
    result: Type | None


def function(body: F) -> F:
    """Compiles a helper to a WGSL function, so that it can branch and loop on device values.

    A helper that does neither needs no decorator, and is inlined.

    Args:
        body: Its result, and the parameters that take device values, are annotated with their
            types. It is compiled again for each buffer or Python value that its other parameters
            are given. It returns at most one scalar or vector, and cannot call itself.

    Example:
        >>> from hesper_typed.shader import Input, Output, f32
        >>> @shader.function
        ... def below_one(value: f32) -> f32:
        ...     while value >= 1.0:
        ...         value /= 2.0
        ...     return value
        >>> @shader.compute(workgroup=3)
        ... def mantissas(x: Input[f32], out: Output[f32]) -> None:
        ...     i = shader.global_id().x
        ...     out[i] = below_one(x[i])
        >>> @ht.kernel
        ... def run(x: Float[Tensor, "n"]) -> Float[Tensor, "n"]:
        ...     return ht.launch(mantissas, x, threads=x.size)
        >>> run(ht.asarray([1.0, 2.0, 3.0])).tolist()
        [0.5, 0.5, 0.75]
    """
    source, signature = Source(body), inspect.signature(body)

    @functools.wraps(body)
    def call(*args: object, **kwargs: object) -> Value | None:
        builder, hints = current(), source.hints()
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        values, fixed = {}, {}
        for name, value in bound.arguments.items():
            if (type := type_of(hints.get(name))) is not None:
                values[name] = e.of_type(unwrap(value), type, f"`{name}`")
            else:
                fixed[name] = value
        key = (source, *map(_key, fixed, fixed.values()))
        if key not in builder.functions:
            builder.functions[key] = None
            builder.functions[key] = _compile(builder, source, values, fixed)
        if (instance := builder.functions[key]) is None:
            raise KernelError(f"`{source.tree.name}` calls itself, which a device cannot do")
        return _call(builder, cast(_Function, instance), list(values.values()))

    return cast(F, call)


def _key(name: str, value: object) -> Hashable:
    if isinstance(value, list | tuple):
        return tuple(_key(name, item) for item in value)
    if isinstance(value, Value):
        raise KernelError(f"annotate `{name}` with one type, such as `{type(value).__name__}`")
    return type(value), repr(value) if isinstance(value, float) else value


def _compile(
    builder: Builder, source: Source, values: dict[str, Expr], fixed: dict[str, object]
) -> _Function:
    name, hint = builder.names.fresh(source.tree.name), source.hints().get("return")
    if (result := type_of(hint)) is None and hint is not None:
        raise KernelError(
            f"`{source.tree.name}` can return one scalar or vector, not {hint}; "
            "for more, pass it an array from `shader.local`"
        )
    parameters = {each: e.name(builder.names.fresh(each), x.type) for each, x in values.items()}
    with builder.function() as block:
        listed = ", ".join(f"{value.template}: {value.type}" for value in parameters.values())
        block.header = f"fn {name}({listed}){f' -> {result}' if result else ''}"
        arguments = {each: wrap(value) for each, value in parameters.items()}
        Interpreter(builder, source, result).run(arguments | fixed)
    return _Function(name, result)


def _call(builder: Builder, function: _Function, arguments: list[Expr]) -> Value | None:
    call = e.call(function.name, function.result or BOOL, *arguments)
    if function.result is not None:
        return wrap(builder.block.let(call, builder.assigning or "result"))
    builder.block.line("{};", call)
    return None
