"""Optimisers, schedules, loss scaling, and the accumulation and clipping of gradients."""

from hesper_typed._pickle_names import publish as _publish
from hesper_typed.optim._accumulation import accumulate
from hesper_typed.optim._clipping import clip_grad_norm, clip_grad_value, global_norm
from hesper_typed.optim._groups import Group
from hesper_typed.optim._loss_scaling import LossScaling
from hesper_typed.optim._methods import SGD, Adam, AdamW
from hesper_typed.optim._optimizer import Optimizer
from hesper_typed.optim._schedules import Cosine, Schedule, Warmup

__all__ = [
    "SGD",
    "Adam",
    "AdamW",
    "Cosine",
    "Group",
    "LossScaling",
    "Optimizer",
    "Schedule",
    "Warmup",
    "accumulate",
    "clip_grad_norm",
    "clip_grad_value",
    "global_norm",
]

_publish(__name__)
