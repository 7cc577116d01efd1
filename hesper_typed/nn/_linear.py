"""Linear layers, embeddings and one-hot encoding."""

from jaxtyping import Float, Integer

from hesper_typed import tensor as ht
from hesper_typed.graph import build
from hesper_typed.module.base import Module
from hesper_typed.nn._common import in_range, initial_bound
from hesper_typed.shapes.dtypes import DType
from hesper_typed.tensor import Tensor
from hesper_typed.tensor.handle import node_of
from hesper_typed.tensor.operation import operation


@operation
def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """The affine map `x @ weight.T + bias`.

    Args:
        x: The input, `*batch in_features`.
        weight: The matrix, `out_features in_features`.
        bias: A vector `out_features` to add.

    Returns:
        A tensor of shape `*batch out_features`.

    Example:
        >>> nn.linear(ht.asarray([1.0, 2.0]), ht.asarray([[10.0, 1.0]]), ht.asarray([0.5])).tolist()
        [12.5]
    """
    y = x @ weight.T
    return y if bias is None else y + bias


@operation
def one_hot(labels: Tensor, classes: int, *, dtype: DType = DType.float32) -> Tensor:
    """Encodes integer labels `*batch` as one-hot vectors `*batch classes`.

    Args:
        labels: Integers in `range(classes)`. Any other raises `IndexError`.
        classes: The number of classes.
        dtype: The dtype of the result. It is floating by default, where PyTorch's is an integer.

    Example:
        >>> nn.one_hot(ht.asarray([2, 0]), 3).tolist()
        [[0.0, 0.0, 1.0], [1.0, 0.0, 0.0]]
    """
    return (in_range(labels, classes)[..., None] == ht.arange(classes)).astype(dtype)


class Linear(Module):
    """A fully connected layer, from `*batch in_features` to `*batch out_features`.

    Its `weight`, of shape `out_features in_features`, and its `bias` start uniform within
    `in_features ** -0.5` of zero.

    Args:
        in_features: The size of the input's last axis.
        out_features: The size of the output's last axis.
        bias: Whether to add a learned bias.

    Example:
        >>> layer = nn.Linear(4, 2)
        >>> layer(ht.ones((5, 4))).shape, layer.weight.shape
        ((5, 2), (2, 4))
    """

    def __init__(self, in_features: int, out_features: int, bias: bool = True) -> None:
        self.in_features = in_features
        self.out_features = out_features
        bound = initial_bound(in_features)
        self.weight = ht.random.uniform((out_features, in_features), low=-bound, high=bound)
        self.bias = ht.random.uniform((out_features,), low=-bound, high=bound) if bias else None

    def __call__(
        self, x: Float[Tensor, "*batch in_features"]
    ) -> Float[Tensor, "*batch out_features"]:
        return linear(x, self.weight, self.bias)


class Embedding(Module):
    """A lookup table of learned vectors, from integers `*batch` to `*batch dim`.

    Its `weight`, of shape `num_embeddings dim`, starts standard normal. An index outside
    `range(num_embeddings)` raises `IndexError`.

    Args:
        num_embeddings: The number of rows, such as the size of a vocabulary.
        dim: The size of each vector.
        padding_idx: A row that starts at zero and gets no gradient.

    Example:
        >>> table = nn.Embedding(10, 4, padding_idx=0)
        >>> table(ht.asarray([[3, 1, 0]])).shape
        (1, 3, 4)
        >>> table(ht.asarray(0)).tolist()
        [0.0, 0.0, 0.0, 0.0]
    """

    def __init__(self, num_embeddings: int, dim: int, padding_idx: int | None = None) -> None:
        self.num_embeddings = num_embeddings
        self.dim = dim
        self.weight = ht.random.normal((num_embeddings, dim))
        self.padding_idx = padding_idx
        if padding_idx is not None:
            self.weight[padding_idx] = 0.0

    def __call__(self, indices: Integer[Tensor, "*batch"]) -> Float[Tensor, "*batch dim"]:
        rows = in_range(indices, len(self.weight))
        vectors = Tensor(build.gather(node_of(self.weight), node_of(rows), axis=0))
        if self.padding_idx is None:
            return vectors
        is_padding = rows[..., None] == self.padding_idx % self.num_embeddings
        return ht.where(is_padding, ht.stop_gradient(vectors), vectors)
