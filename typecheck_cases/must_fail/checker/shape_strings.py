"""Strings that cannot be parsed or bound are errors where they are written."""

from beartype import beartype
from jaxtyping import Float, Float64, jaxtyped

import hesper_typed as ht
from hesper_typed import Tensor


def commas() -> None:
    @ht.checked
    # error: invalid shape string 'b, d': axes are separated by spaces, not commas [shape]
    def f(x: Float[Tensor, "b, d"]) -> None: ...

    f(ht.ones((2, 3)))  # raises from 3.14


def two_batches() -> None:
    @ht.checked
    # error: invalid shape string '*a *b': it has more than one `*name` or `...` [shape]
    def f(x: Float[Tensor, "*a *b"]) -> None: ...

    f(ht.ones((2, 3)))  # raises from 3.14


def python_is_not_evaluated() -> None:
    @ht.checked  # raises
    # error: invalid shape string 'n exit(1)+1': unexpected '(' in 'exit(1)+1' [shape]
    def f(x: Float[Tensor, "n exit(1)+1"]) -> None: ...


def deep_nesting() -> None:
    @ht.checked  # raises
    # error: it nests more than 16 deep [shape]
    def f(x: Float[Tensor, "n ((((((((((((((((((n))))))))))))))))))"]) -> None: ...


def in_an_alias() -> None:
    # error: invalid shape string 'n n+': 'n+' ends too early [shape]
    Broken = Float[Tensor, "n n+"]

    @ht.checked  # raises
    def f(x: Broken) -> None: ...


def in_expect(x: Float[Tensor, " n"]) -> None:
    x.expect("n//")  # error: invalid shape string 'n//': 'n//' ends too early [shape]


def an_unbound_name_in_arithmetic() -> None:
    @jaxtyped(typechecker=beartype)
    def f(x: Float[Tensor, "2*n"]) -> None: ...  # error: cannot bind n in "2*n" [shape]

    f(ht.ones((4,)))  # raises


def braces_around_no_parameter() -> None:
    @ht.checked
    # error: cannot bind {size} in "{size}": there is no parameter 'size' [shape]
    def f(x: Float[Tensor, "{size}"]) -> None: ...

    f(ht.ones((4,)))  # raises


def a_dtype_that_no_tensor_has() -> None:
    @ht.checked
    # error: no tensor is Float64: the dtypes are float32, float16, int32, uint32, bool [dtype]
    def f(x: Float64[Tensor, " n"]) -> None: ...

    f(ht.ones((4,)))  # raises


def a_default() -> None:
    zeros = ht.zeros((4,))

    @ht.checked
    # error: the default of "x": expected "3", got "4": 4 is not 3 [shape]
    def f(x: Float[Tensor, "3"] = zeros) -> None: ...

    f()  # raises
