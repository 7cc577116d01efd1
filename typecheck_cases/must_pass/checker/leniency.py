# mypy: allow-incomplete-defs, allow-untyped-defs
"""Right code that comes close to the evidence that two sizes differ."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from jaxtyping import Float, Int

import hesper_typed as ht
from hesper_typed import Tensor, nn


class Denoiser(nn.Module):
    def __init__(self, in_channels: int, out_channels: int) -> None:
        self.down, self.up = nn.Conv2d(in_channels, 8, 1), nn.Conv2d(8, out_channels, 1)

    def __call__(self, x: Tensor) -> Tensor:
        return x - self.up(self.down(x))


def _reconstruction_loss(model: Denoiser, x: Float[Tensor, "b c h w"]) -> Tensor:
    return nn.mse_loss(model(x), x)


def a_residual_asks_for_equal_widths() -> None:
    _reconstruction_loss(Denoiser(3, 3), ht.ones((1, 3, 2, 2)))


@dataclass
class Config:
    embed: int = 16
    hidden: int = 16
    vocab: int = 20


class Tied(nn.Module):
    def __init__(self, config: Config) -> None:
        self.table = nn.Embedding(config.vocab, config.embed)
        self.head = nn.Linear(config.hidden, config.vocab)
        self.head.weight = self.table.weight

    def __call__(self, ids: Int[Tensor, "b t"]) -> Float[Tensor, "b t vocab"]:
        return self.head(self.table(ids))


def equal_defaults_may_be_meant(ids: Int[Tensor, "b t"]) -> None:
    Tied(Config())(ids)


class Gate(nn.Module):
    def __init__(self, d: int, gates: int = 1, extra: int = 0) -> None:
        self.gate = nn.Linear(d + extra, gates)

    def __call__(self, x: Float[Tensor, "n d"]) -> Float[Tensor, "n d"]:
        return x * nn.sigmoid(self.gate(x))


def defaults_of_one_and_zero() -> None:
    Gate(3)(ht.ones((2, 3)))


class Positions(nn.Module):
    def __init__(self, d: int, size: int) -> None:
        self.rows, self.columns = ht.zeros((d, size, 1)), ht.zeros((d, 1, size))
        self.both = ht.zeros((d, size, size))

    def __call__(self, x: Float[Tensor, "b d h w"]) -> Float[Tensor, "b d h w"]:
        return x + self.both

    def axial(self, x: Float[Tensor, "b d h w"]) -> Float[Tensor, "b d h w"]:
        return x + self.rows + self.columns


def _patches(images: Tensor, p: int) -> Tensor:
    side = images.shape[2] // p
    return images.reshape(len(images), 3, side, p, side, p)


def _targets(images: Float[Tensor, "b 3 h w"]) -> Tensor:
    return _patches(images, 2)


def an_image_may_be_square() -> None:
    positions = Positions(3, 4)
    _targets(positions.axial(positions(ht.ones((2, 3, 4, 4)))))


def _cropped(skip: Float[Tensor, "c H"], x: Float[Tensor, "c h"]) -> Tensor:
    margin = (skip.shape[1] - x.shape[1]) // 2
    return ht.concat([skip[:, margin:-margin], x])


def a_crop_counts_from_both_ends() -> None:
    _cropped(ht.ones((2, 8)), ht.ones((2, 4)))


class Classifier(nn.Module):
    def __init__(self) -> None:
        self.head = nn.Linear(4, 3)
        self.is_headless = False

    def __call__(self, x: Tensor) -> Tensor:
        logits = x if self.is_headless else self.head(x)
        return logits if self.training else logits.argmax(axis=-1)

    def features(self, x: Tensor) -> Tensor:
        return x if self.is_headless else self.head(x)


def eval_changes_the_path() -> None:
    predicted = Classifier().eval()(ht.ones((2, 4)))
    assert (predicted == ht.asarray([0, 1])).shape == (2,)


class Headless:
    def __init__(self, model: Classifier) -> None:
        self.model = model

    def __enter__(self) -> None:
        self.model.is_headless = True

    def __exit__(self, *_: object) -> None:
        self.model.is_headless = False


def a_context_manager_changes_the_path() -> None:
    model = Classifier()
    with Headless(model):
        inside = model.features(ht.ones((2, 4)))  # shape: 2 4
    outside = model.features(inside)  # shape: 2 3
    assert outside.shape == (2, 3)


def linspace_may_join_two_vectors() -> None:
    nn.Linear(6, 4)(ht.asarray(np.linspace(np.zeros(6), np.ones(6), 5)))


def where_may_take_a_floating_mask() -> None:
    labels = np.where(np.ones(8), np.random.randint(0, 5, 8), -100)
    nn.cross_entropy(ht.ones((8, 5)), ht.asarray(labels), ignore_index=-100)


class LeNet(nn.Module):
    def __init__(self) -> None:
        self.conv, self.fc = nn.Conv2d(3, 16, 5), nn.Linear(16 * 5 * 5, 10)

    def __call__(self, x: Tensor) -> Tensor:
        return self.fc(nn.max_pool2d(self.conv(x), 2).reshape(-1, 16 * 5 * 5))


def flattening_may_state_the_size_of_the_image() -> None:
    LeNet()(ht.ones((2, 3, 14, 14)))


def _pooled(x: Float[Tensor, "b c h w"]) -> Float[Tensor, "b c"]:
    return nn.avg_pool2d(x, x.shape[3]).flatten(1)


def _verdicts(x: Float[Tensor, "b 3 h w"]) -> Float[Tensor, " b"]:
    return nn.Conv2d(3, 1, 4)(x).squeeze()


def an_image_may_shrink_to_one_pixel() -> None:
    _pooled(ht.ones((2, 3, 4, 4)))
    _verdicts(ht.ones((2, 3, 4, 4)))


def _one_hot_loss(logits: Float[Tensor, "b c"], y: Int[Tensor, " b"], classes: int) -> Tensor:
    return -(nn.one_hot(y, classes) * nn.log_softmax(logits)).sum()


def _window(size: int) -> Tensor:
    return ht.arange(-(size // 2), size // 2 + 1).reshape(1, size)


def _shifted(x: Float[Tensor, "t d"], k: int) -> Float[Tensor, "t d"]:
    if k < 0:
        return ht.concat([ht.zeros((-k, x.shape[1])), x[:k]])
    return ht.concat([x[k:], ht.zeros((k, x.shape[1]))])


def an_int_parameter_may_be_an_axis_or_odd_or_negative() -> None:
    _one_hot_loss(ht.ones((2, 3)), ht.arange(2), 3)
    _window(5)
    _shifted(ht.ones((5, 2)), -2)


def _filled(x: Tensor, mask: Tensor, value: float) -> Tensor:
    return ht.where(mask, value, x)


def an_int_may_be_given_for_a_float() -> None:
    ids = ht.arange(3)
    labels = _filled(ids, ids == 0, -100)  # shape: int32 3
    assert labels.dtype == ht.int32


class Cache:
    def __init__(self) -> None:
        self.keys: list[Tensor] = []

    def add(self, key: Tensor) -> Tensor:
        self.keys.append(key)
        return ht.concat(self.keys)


def each_layer_has_a_cache_of_its_own(x: Float[Tensor, "t d"], layers: int) -> None:
    for own in [Cache() for _ in range(layers)]:
        x = x + own.add(x)
    tables = [{"keys": x[:0]} for _ in range(24)]
    for layer in range(2):
        tables[layer]["keys"] = ht.concat([tables[layer]["keys"], x])
        x = x + tables[layer]["keys"]


def each_row_is_a_list_of_its_own() -> None:
    rows = ht.zeros((4, 3), dtype=ht.int32).tolist()
    for number in range(4):
        rows[number].append(2)
    ht.asarray(rows).reshape(4, 4)


def a_dict_may_hold_itself() -> None:
    root: dict[str, Any] = {"state": ht.zeros(3), "children": []}
    child: dict[str, Any] = {"state": ht.ones(3), "parent": root}
    root["children"].append(child)
    assert (child["state"] + root["state"]).shape == (3,)


class Prompted(nn.Module):
    def add_prompt(self) -> None:
        self.prompt = ht.zeros((2, 4))


def astype_reaches_a_late_attribute() -> None:
    model = Prompted()
    model.add_prompt()
    model.astype(ht.float16)
    ht.concat([model.prompt, ht.ones((3, 4), dtype=ht.float16)])


@dataclass
class Settings:
    width: int = 4


@cache
def _settings() -> Settings:
    return Settings()


WIDTHS = {"input": 4}


def _override(widths: dict[str, int], width: int) -> None:
    widths["input"] = width


_override(WIDTHS, 8)


def a_shared_config_may_have_changed() -> None:
    _settings().width = 8
    nn.Linear(_settings().width, 2)(ht.ones((2, 8)))
    nn.Linear(WIDTHS["input"], 2)(ht.ones((2, 8)))


class Upsampler(nn.Module):
    def __init__(self, length, factor=2) -> None:
        self.factor = factor

    def __call__(self, x: Float[Tensor, "b length//factor"]) -> Float[Tensor, "b length"]:
        return ht.repeat(x, self.factor, axis=1)


def arithmetic_may_use_parameters_without_annotations() -> None:
    Upsampler(6)(ht.ones((2, 3)))


def _pooled_in_a_closure(x: Float[Tensor, "b c h w"]) -> Tensor:
    def pooled() -> Float[Tensor, "b c"]:
        return nn.avg_pool2d(x, x.shape[3]).flatten(1)

    return pooled()


def a_closure_may_assume_a_square_image_too() -> None:
    _pooled_in_a_closure(ht.ones((2, 3, 4, 4)))
