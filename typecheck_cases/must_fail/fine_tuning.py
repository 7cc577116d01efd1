"""Mistakes with layers that are found, replaced or adapted, and with the optimiser's helpers."""

from jaxtyping import Float

import hesper_typed as ht
from hesper_typed import Tensor, nn, optim


class Model(nn.Module):
    def __init__(self) -> None:
        self.body = nn.Sequential(nn.Linear(4, 6), nn.relu)
        self.head = nn.Linear(6, 10)


def a_layer_by_name() -> None:
    # error: in_features is Linear.in_features, 4, not 5 [shape]
    Model().get_submodule("body.0")(ht.ones(5))


def the_new_layer_counts() -> None:
    model = Model().set_submodule("head", nn.Linear(7, 3))
    # error: in_features is Linear.in_features, 7, not 6 [shape]
    model.head(model.body(ht.ones(4)))


def the_other_layers_still_count() -> None:
    model = Model().set_submodule("head", nn.Linear(6, 3))
    # error: in_features is Linear.in_features, 4, not 5 [shape]
    model.body(ht.ones(5))


def an_adapted_model_keeps_its_sizes() -> None:
    # error: in_features is Linear.in_features, 6, not 4 [shape]
    nn.LoRA.apply(Model(), "head", rank=2).head(ht.ones(4))


def an_adapter_has_its_own() -> None:
    # error: in_features is LoRA.in_features, 4, not 6 [shape]
    nn.LoRA(4, 6, rank=2)(ht.ones((3, 6)))


def a_hooked_layer_keeps_its_sizes() -> None:
    layer = nn.Linear(4, 6)
    with layer.register_forward_hook(lambda layer, args, y: y * 2):
        # error: in_features is Linear.in_features, 4, not 6 [shape]
        layer(ht.ones(6))


def _loss(model: nn.Linear, x: Float[Tensor, "n 3"]) -> Float[Tensor, ""]:
    return model(x).sum()


def accumulated_batches_that_do_not_fit() -> None:
    # error: expected "n 3", got "2 4" [shape]
    optim.accumulate(ht.grad(_loss), nn.Linear(3, 1), [ht.ones((2, 4)), ht.ones((2, 4))])


def a_scaled_loss_that_is_no_scalar() -> None:
    # error: must return a floating scalar, not "3" [shape]
    optim.SGD().value_and_grad(lambda x: x * 2)(ht.ones(3))
