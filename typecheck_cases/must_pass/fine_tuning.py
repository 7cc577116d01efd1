"""Layers that are walked, replaced, hooked and adapted, and the optimiser's helpers."""

from pathlib import Path
from typing import assert_type

from jaxtyping import Float, Int

import hesper_typed as ht
from hesper_typed import Tensor, models, nn, optim


class Block(nn.Module):
    def __init__(self) -> None:
        self.inner = nn.Linear(4, 4)


class Model(nn.Module):
    def __init__(self) -> None:
        self.blocks = [Block(), Block()]
        self.pair = (nn.Linear(4, 4), nn.Linear(4, 4))
        self.tasks = {"tag": nn.Linear(4, 2)}
        self.features = nn.Sequential(nn.Linear(4, 6), nn.relu, nn.Linear(6, 4))
        self.head = nn.Linear(4, 10)

    def __call__(self, x: Float[Tensor, "b 4"]) -> Float[Tensor, "b classes"]:
        return self.head(self.features(x))


def replaced_by_a_literal_name() -> None:
    model, x = Model(), ht.ones((2, 4))
    model.set_submodule("head", nn.Linear(4, 3))
    model(x).reshape(6)
    model.set_submodule("blocks.1.inner", nn.Linear(5, 1)).blocks[1].inner(ht.ones(5))
    model.set_submodule("pair.0", nn.Linear(5, 1)).pair[0](ht.ones(5))
    model.set_submodule(module=nn.Linear(5, 1), target="tasks.tag").tasks["tag"](ht.ones(5))
    model.set_submodule("features.2", nn.Linear(6, 7)).features(x).reshape(14)


def replaced_by_a_computed_name() -> None:
    model = Model()
    block, features = model.blocks[0], model.features
    for name, layer in model.named_modules(nn.Linear):
        model.set_submodule(name, nn.Linear(layer.in_features + 1, layer.out_features + 1))
    block.inner(ht.ones(5))
    features(ht.ones(5))
    model.head(ht.ones(5)).reshape(11)


def _pool(x: Float[Tensor, "b d"]) -> Float[Tensor, " b"]:
    return x.mean(axis=1)


def _scores(model: Model) -> Float[Tensor, " 2"]:
    return model.head(ht.ones((2, 9)))


def _swap(model: nn.Module, name: str) -> None:
    model.set_submodule(name, _pool)


def replaced_by_another_kind_elsewhere() -> None:
    model = Model()
    _swap(model, "head")
    _scores(model)


def _adapt(name: str, path: Path) -> models.LanguageModel:
    model = nn.LoRA.apply(models.load(name), "q_proj", rank=4)
    assert_type(model, models.LanguageModel)
    assert_type(model.get_submodule("lm_head", nn.Linear).weight, Tensor)
    model.set_submodule("norm", nn.Identity())
    with model.get_submodule("layers.0").register_forward_hook(lambda layer, args, y: y * 2):
        model(ht.asarray([[1, 2]]))
    ht.save_adapter(path, model)
    return nn.LoRA.merge(ht.load_adapter(path, model))


def _loss(model: nn.Linear, x: Float[Tensor, "n 3"], y: Int[Tensor, " n"]) -> Float[Tensor, ""]:
    return nn.cross_entropy(model(x), y)


def trained() -> None:
    model = nn.LoRA.apply(nn.Linear(3, 2), rank=1)
    groups = [optim.Group(lambda name, x: x.ndim == 1, weight_decay=0), optim.Group("B", lr=0.1)]
    optimizer = optim.AdamW(groups=groups, loss_scaling=optim.LossScaling())
    batches = [(ht.ones((n, 3)), ht.zeros(n, dtype=ht.int32)) for n in (2, 5)]
    loss, grads = optim.accumulate(optimizer.value_and_grad(_loss), model, batches)
    assert_type(loss, Tensor)
    optimizer.step(model, grads)
    both = optim.accumulate(ht.value_and_grad(_loss), model, batches, weights=[2, 5])
    assert_type(both, tuple[Tensor, dict[str, Tensor]])
    half = ht.ones(3, dtype=ht.float16)
    optimizer.value_and_grad(lambda x: x.sum())(half)[1] + ht.ones(3)

    def dot(w: Tensor, x: Tensor) -> Tensor:
        return (w * x).sum()

    optim.accumulate(ht.grad(dot), half, [half, half]) + ht.ones(3)
