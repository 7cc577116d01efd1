from typing import assert_type

from jaxtyping import Float

import hesper_typed as ht
from hesper_typed import Tensor, nn


def _loss(model: nn.Linear, x: Float[Tensor, "n 3"]) -> Float[Tensor, ""]:
    return model(x).sum()


def _with_outputs(model: nn.Linear, x: Float[Tensor, "n 3"]) -> tuple[Float[Tensor, ""], int]:
    return _loss(model, x), len(x)


def main() -> None:
    model, x = nn.Linear(3, 2), ht.ones((5, 3))
    optimizer = ht.optim.AdamW(ht.optim.Cosine(0.1, steps=10))

    grads = ht.grad(lambda m: m(x).sum())(model)
    assert_type(grads, dict[str, Tensor])
    optimizer.step(model, ht.optim.clip_grad_norm(grads, 1.0))

    assert_type(ht.jit(ht.value_and_grad(_loss))(model, x), tuple[Tensor, dict[str, Tensor]])
    assert_type(ht.grad(_with_outputs, has_aux=True)(model, x=x), tuple[dict[str, Tensor], int])
    (value, count), grads = ht.value_and_grad(_with_outputs, has_aux=True)(model, x)
    assert_type(value / count, Tensor)

    assert_type(ht.grad(ht.grad(ht.sin))(ht.zeros(())), Tensor)
    left, right = ht.grad(lambda pair: (pair[0] @ pair[1].T).sum())((x, x))
    optimizer.lr = (left + right).mean().item()
