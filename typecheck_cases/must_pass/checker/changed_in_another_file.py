"""A function in a third file changes a module or a config in place."""

import hesper_typed as ht
from typecheck_cases.must_pass.checker.changed_from_outside import Config, Model
from typecheck_cases.must_pass.checker.helpers import set_classes
from typecheck_cases.must_pass.checker.helpers_without_tensors import widen


def a_module() -> None:
    model = Model(Config())
    set_classes(model, 3)
    model.head(ht.ones((2, 4))).reshape(6)


def a_config() -> None:
    config = Config(d=3)
    widen(config)
    Model(config)(ht.ones((2, 6)))
    ht.ones((config.d,)).reshape(6)
