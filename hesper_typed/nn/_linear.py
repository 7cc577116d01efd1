"""Dense layers and look-up tables."""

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
    """`x @ weight.T + bias`, for a weight of shape `out_features in_features`."""
    y = x @ weight.T
    return y if bias is None else y + bias


@operation
def one_hot(labels: Tensor, classes: int, *, dtype: DType = DType.float32) -> Tensor:
    """Integers `*batch` to `*batch classes`, with a one at each label."""
    return (in_range(labels, classes)[..., None] == ht.arange(classes)).astype(dtype)


class Linear(Module):
    """Multiplies the last axis by a learned matrix, and adds a learned bias."""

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
    """Looks up a learned vector for each integer. The row `padding_idx` is zero and not trained."""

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
