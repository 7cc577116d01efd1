import contextlib
import inspect
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple, Protocol, Self, TypedDict

import numpy as np
import pytest
from beartype import beartype
from jaxtyping import (
    Bool,
    Float,
    Float16,
    Int,
    Shaped,
    TypeCheckError,
    install_import_hook,
    jaxtyped,
)

import hesper_typed as ht
from hesper_typed import Tensor, nn


def zeros(*shape):
    return ht.zeros(shape)


def refuses(message):
    return pytest.raises(TypeCheckError, match=message)


@ht.checked
def rotate(angles: Float[Tensor, "t e//2"], x: Float[Tensor, "*b t e"]) -> Float[Tensor, "*b t e"]:
    """Does nothing."""
    return x


def test_names_bind_whatever_the_order_of_the_parameters():
    assert rotate(zeros(3, 2), x=zeros(5, 3, 4)).shape == (5, 3, 4)
    with refuses('argument "angles" of rotate: expected "t e//2", got "3 4": e//2 is 2, not 4'):
        rotate(zeros(3, 4), zeros(5, 3, 4))


def test_errors_are_also_the_librarys_own():
    with pytest.raises(ht.ShapeError, match="ranks differ"):
        rotate(zeros(3), zeros(3, 4))
    with pytest.raises(ht.DTypeError, match="expected floating, got int32"):
        rotate(zeros(3, 2), zeros(3, 4).astype(ht.int32))
    with refuses("got ndarray"):
        rotate(zeros(3, 2), np.zeros((3, 4)))


def test_the_function_keeps_its_identity_and_its_calling_errors():
    assert (rotate.__name__, rotate.__doc__) == ("rotate", "Does nothing.")
    assert list(inspect.signature(rotate).parameters) == ["angles", "x"]
    assert ht.checked(rotate) is rotate
    with pytest.raises(TypeError, match="missing a required argument: 'x'"):
        rotate(zeros(3, 2))
    with pytest.raises(TypeError, match="multiple values"):
        rotate(zeros(3, 2), zeros(3, 4), x=zeros(3, 4))


def test_int_parameters_and_their_defaults_are_sizes():
    @ht.checked
    def head(x: Float[Tensor, " n"], k: int | None = 2) -> Float[Tensor, " k"]:
        return x[:2]

    head(zeros(5))
    head(zeros(5), None)
    with refuses("return value of head: .* k is 3, not 2"):
        head(zeros(5), np.int64(3))


def test_a_name_that_nothing_binds_matches_any_size():
    @ht.checked
    def pyramid(x: Float[Tensor, "b _"]) -> list[Float[Tensor, "b width"]]:
        return [x, x[:, ::2], x[:1]][: len(x)]

    pyramid(zeros(2, 4))
    with refuses("item 2 of return value"):
        pyramid(zeros(3, 4))


def test_marked_axes_broadcast():
    @ht.checked
    def masked(mask: Bool[Tensor, "#b #t"], x: Shaped[Tensor, "b t"]) -> None: ...

    masked(zeros(1, 3) > 0, zeros(2, 3))
    with refuses("t is 2, not 3"):
        masked(zeros(1, 2) > 0, zeros(2, 3))


def test_every_item_of_a_container_is_checked():
    @ht.checked
    def join(
        rows: Sequence[Float[Tensor, " d"]],
        *pairs: tuple[Float[Tensor, " d"], int],
        **named: dict[str, Float[Tensor, " d"]] | None,
    ) -> None: ...

    rows = [zeros(2)] * 50
    join(rows, (zeros(2), 1), a={"k": zeros(2)}, b=None)
    with refuses('item 50 of argument "rows"'):
        join([*rows, zeros(3), *rows])
    with refuses("got tuple of length 1"):
        join(rows, (zeros(2),))
    with refuses("item 'k' of item 'a' of argument \"named\""):
        join(rows, a={"k": zeros(3)})


def test_a_union_binds_through_the_option_that_fits():
    @ht.checked
    def embed(x: Int[Tensor, "b t"] | Float[Tensor, "b t d"], sizes: Float[Tensor, " b"]): ...

    embed(zeros(2, 3, 4), zeros(2))
    embed(zeros(2, 3).astype(ht.int32), zeros(2))
    with refuses("b is 2, not 3"):
        embed(zeros(2, 3, 4), zeros(3))
    with refuses('argument "x"'):
        embed(zeros(2, 3), zeros(2))


class Boxes(NamedTuple):
    corners: Float[Tensor, "n 4"]
    scores: 'Float[Tensor, " n"]'


class Batch(TypedDict):
    x: Float[Tensor, "n 4"]


def test_the_names_in_a_record_are_its_own():
    @ht.checked
    def count(boxes: Boxes, other: Float[Tensor, " n"], batch: Batch | None = None) -> None: ...

    boxes = Boxes(zeros(3, 4), zeros(3))
    count(boxes, zeros(5), {"x": zeros(7, 4)})
    with refuses('field "scores" of argument "boxes" of count: .* n is 3, not 2'):
        count(Boxes(zeros(3, 4), zeros(2)), zeros(5))
    with refuses('field "x"'):
        count(boxes, zeros(5), {"x": zeros(7, 3)})


def test_a_checked_dataclass_is_checked_when_built():
    @ht.checked
    @dataclass
    class Pair:
        x: Float[Tensor, "n d"]
        y: Int[Tensor, " n"]

    assert Pair(zeros(2, 3), ht.arange(2)).x.shape == (2, 3)
    with refuses("n is 2, not 3"):
        Pair(zeros(2, 3), ht.arange(3))


def test_quoted_annotations_see_local_aliases_and_later_names():
    Rows = Float[Tensor, "n 3"]

    @ht.checked
    def first(x: "Rows", later: "Later", hidden: "OnlyForMypy" = None) -> "list[Rows]":
        return [x]

    first(zeros(2, 3), Later(), hidden=1)
    with refuses("4 is not 3"):
        first(zeros(2, 4), Later())
    with refuses("expected Later, got int"):
        first(zeros(2, 3), 1)


def test_a_local_that_no_quoted_annotation_names_is_not_kept():
    def define(n):
        @ht.checked
        def first(x: Float[Tensor, "n 3"]): ...

        return first, weakref.ref(n)

    first, reference = define(zeros(2))
    assert reference() is None
    first(zeros(2, 3))


def test_a_quoted_name_is_found_inside_an_annotation():
    Rows = Float[Tensor, "n 3"]

    @ht.checked
    def first(xs: tuple[list["Rows"], int] | None): ...

    first(([zeros(2, 3)], 0))
    with refuses("4 is not 3"):
        first(([zeros(2, 4)], 0))


class Later:
    pass


def test_other_annotations_are_enforced_as_mypy_would():
    class Sized(Protocol):
        def size(self) -> int: ...

    @ht.checked
    def run(
        rate: float,
        mode: Literal["a", "b"] = "a",
        f: Callable[[Float[Tensor, " n"]], Tensor] = nn.relu,
        layer: Annotated[nn.Linear, "d 10"] | None = None,
        sized: Sized | None = None,
        items: Iterator[Float[Tensor, " n"]] | None = None,
    ) -> list[Tensor]:
        return list(items or [])

    assert len(run(1, "b", nn.gelu, nn.Linear(2, 10), object(), iter([zeros(1)]))) == 1
    for wrong in [("1",), (1.0, "c"), (1.0, "a", 3), (1.0, "a", nn.relu, nn.Identity())]:
        with refuses("expected"):
            run(*wrong)


def test_numpy_annotations_share_the_names():
    @ht.checked
    def upload(x: Float[np.ndarray, "n d"]) -> Float[Tensor, "d n"]:
        return ht.asarray(x)

    upload(np.zeros((2, 2)))
    with refuses("d is 3, not 2"):
        upload(np.zeros((2, 3)))
    with refuses('argument "x"'):
        upload(np.zeros((2, 2), dtype=int))


@pytest.mark.parametrize("array", [Tensor, np.ndarray])
@pytest.mark.parametrize("text", ["open('ran','w')", "{open('ran','w')}", "n+", "1" * 600])
def test_a_malformed_string_fails_where_it_is_written(text, array, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def function(x: list[Float[array, text]] | None) -> None: ...

    with pytest.raises(ht.ShapeError, match="shape string"):
        ht.checked(function)
    assert not list(tmp_path.iterdir())


@dataclass
class Config:
    d: int
    scale: float = 1


class Block(nn.Module):
    def __init__(self, config: Config, heads: int = 2) -> None:
        self.width = 7

    def __call__(self, x: Float[Tensor, "scale d//heads"]) -> Float[Tensor, "scale d//heads"]:
        return x

    def resized(self, x: Float[Tensor, "d {self.width}"], d: int) -> Self:
        return self

    def unbound(self, x: Float[Tensor, "{self.absent}"]) -> None: ...

    @property
    def table(self) -> Float[Tensor, " d"]:
        return zeros(5)

    @staticmethod
    def half(x: Float16[Tensor, " d"]) -> None: ...

    @contextlib.contextmanager
    def scope(self) -> Iterator[int]:
        yield 3


def test_a_modules_methods_know_the_sizes_it_was_built_with():
    block, wider = Block(Config(6)), Block(Config(8), heads=1)
    block(zeros(5, 3))
    wider(zeros(5, 8))
    with refuses('argument "x" of Block: .* d//heads is 3, not 8'):
        block(zeros(5, 8))
    with refuses("d is Config.d, 6, not 5"):
        _ = block.table


def test_parameters_come_before_the_modules_sizes_and_braces_read_attributes():
    block = Block(Config(6))
    block.resized(zeros(4, 7), 4)
    block.width = 8
    with refuses("is 8, not 7"):
        block.resized(zeros(4, 7), 4)
    with refuses("cannot bind {self.absent}: Block has no 'absent'"):
        block.unbound(zeros(1))


def test_static_and_decorated_methods():
    with refuses("expected float16"):
        Block.half(zeros(2))
    with Block(Config(6)).scope() as value:
        assert value == 3


def test_each_class_has_the_sizes_of_its_own_init():
    class Doubling(nn.Linear):
        def __init__(self, in_features: int) -> None:
            super().__init__(2 * in_features, 1)

        def __call__(self, x: Float[Tensor, "b in_features"]) -> Float[Tensor, "b 1"]:
            return super().__call__(ht.concat([x, x], axis=1))

    class Inheriting(nn.Linear):
        def columns(self, x: Float[Tensor, " out_features"]) -> None: ...

    assert Doubling(3)(zeros(2, 3)).shape == (2, 1)
    with refuses("out_features is Inheriting.out_features, 4, not 3"):
        Inheriting(3, 4).columns(zeros(3))


def test_a_dataclass_module_has_its_fields_as_sizes():
    @dataclass
    class Scale(nn.Module):
        d: int

        def __call__(self, x: Float[Tensor, " d"]) -> Tensor:
            return x

    Scale(2)(zeros(2))
    with refuses("2, not 3"):
        Scale(2)(zeros(3))


def test_the_switch_turns_off_annotations_but_not_operations(monkeypatch):
    monkeypatch.setenv("HESPER_CHECK", "0")

    @ht.checked
    def square(x: Float[Tensor, " n"]) -> Tensor:
        return x @ x

    class Free(nn.Module):
        def __call__(self, x: Float[Tensor, " n"]) -> Tensor:
            return x

    assert square(Free()(zeros(2, 2))).shape == (2, 2)
    with pytest.raises(ht.ShapeError, match="inner sizes"):
        square(zeros(2, 3))


def test_jaxtypings_own_decorator():
    @jaxtyped(typechecker=beartype)
    def transposed(x: Float[Tensor, "n m"]) -> Float[Tensor, "m n"]:
        return x.T if len(x) < 3 else x

    transposed(zeros(2, 3))
    for wrong in [zeros(3, 2), zeros(2), ht.zeros((2, 3), dtype=ht.int32)]:
        with pytest.raises(TypeCheckError):
            transposed(wrong)
    assert isinstance(zeros(2) > 0, Bool[Tensor, "2"])


def test_jaxtypings_import_hook(tmp_path, monkeypatch):
    (tmp_path / "hooked_model.py").write_text(
        "from jaxtyping import Float\n"
        "from hesper_typed import Tensor, nn\n"
        "class Model(nn.Module):\n"
        "    def __init__(self, d: int) -> None: self.d = d\n"
        "    def __call__(self, x: Float[Tensor, 'b {self.d}']) -> Tensor: return x\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    with install_import_hook("hooked_model", "beartype.beartype"):
        from hooked_model import Model
    Model(3)(zeros(2, 3))
    with pytest.raises(TypeCheckError):
        Model(3)(zeros(2, 4))


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: rotate(zeros(3, 4), zeros(3, 4)),
        lambda: nn.Linear(3, 4)(ht.zeros((3,), dtype=ht.float16)),
        lambda: nn.Sequential(nn.Linear(3, 4))(zeros(2)),
        lambda: nn.GroupNorm(2, 3),
    ],
)
def test_the_traceback_ends_at_the_users_line(mistake):
    with pytest.raises((ht.ShapeError, ht.DTypeError)) as caught:
        mistake()
    assert caught.traceback[-1].name == "<lambda>"


def test_a_layers_sizes_bind_like_a_tensors():
    @ht.checked
    def apply(layer: Annotated[nn.Conv2d, "c 10 k"], x: Float[Tensor, " c"]) -> None: ...

    apply(nn.Conv2d(3, 10, (1, 2)), zeros(3))
    with refuses('argument "layer" of .*: 9 is not 10'):
        apply(nn.Conv2d(3, 9, 1), zeros(3))
    with refuses("c is 3, not 4"):
        apply(nn.Conv2d(3, 10, 1), zeros(4))


def test_a_callable_is_checked_for_rank_and_dtype_only():
    @ht.checked
    def accept(f: Callable[[Float[Tensor, "n 3"]], Float[Tensor, "n 3"]]) -> object:
        return f

    def total(x: Float[Tensor, "a b"]) -> Float[Tensor, ""]: ...

    for right in [nn.Linear(5, 7), nn.relu, abs, lambda x: x, Block(Config(6)).__call__]:
        assert accept(right) is right
    with refuses('the result of argument "f" .* the ranks differ'):
        accept(total)
    with refuses('parameter 0 of argument "f" .* the ranks differ'):
        accept(nn.BatchNorm2d(3))
    with refuses("expected floating, got integer"):
        accept(nn.Embedding(5, 3))


def test_a_wrong_literal_is_quoted():
    @ht.checked
    def reduce(how: Literal["mean", "sum"]): ...

    with pytest.raises(TypeCheckError, match="got 'avg'"):
        reduce("avg")


def test_an_error_names_the_layer_and_not_its_private_base():
    class _Base(nn.Module):
        def __init__(self, d: int):
            self.d = d

    class Layer(_Base):
        pass

    with pytest.raises(TypeCheckError, match='"d" of Layer: expected int'):
        Layer("3")
    with pytest.raises(TypeError, match=r"^Layer: missing"):
        Layer()
