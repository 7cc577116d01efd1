"""The dotted names in pickles: public ones in new pickles, and those that release 0.1.0 wrote.

A pickle names each class and function by its `__module__`. Release 0.1.0 left that as the private
module of the definition, and many of those modules have since moved.
"""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import FunctionType, ModuleType

_PACKAGE = "hesper_typed"
_PUBLIC = ""

# Each module of 0.1.0 that a pickle can name and that is gone, and where its names are now.
# tests/compatibility/ fails if a name is lost, also from a module that still exists.
MOVED = {
    "models._base": "models",
    "models._bitnet": "models._architectures.bitnet",
    "models._cache": "models",
    "models._chat": "models._tokenization.chat_template",
    "models._decoder": "models._architectures.decoder",
    "models._gemma4": "models._architectures.gemma4",
    "models._gpt2": "models._architectures.gpt2",
    "models._rotary": "models._architectures.rope",
    "models._tokenizer": "models",
    "runtime.plain": "gpu",
    "runtime.plain_shader": "gpu",
    "shader.invocation": "shader",
    "shader.lanes": "shader",
    "shader.raw": "shader",
    "shader.types": "wgsl.types",
    "tensor.binary": _PUBLIC,
    "tensor.contraction": _PUBLIC,
    "tensor.creation": _PUBLIC,
    "tensor.evaluation": _PUBLIC,
    "tensor.gathering": _PUBLIC,
    "tensor.joining": _PUBLIC,
    "tensor.patterns": _PUBLIC,
    "tensor.quantize": _PUBLIC,
    "tensor.reductions": _PUBLIC,
    "tensor.reshaping": _PUBLIC,
    "tensor.sorting": _PUBLIC,
    "tensor.standard": _PUBLIC,
    "tensor.unary": _PUBLIC,
    "transforms.checked": _PUBLIC,
    "transforms.contract": "contracts.contract",
    "transforms.kernel": _PUBLIC,
    "transforms.mapping": _PUBLIC,
    "transforms.module": "nn",
    "transforms.profile": _PUBLIC,
    "transforms.sightings": "contracts.observations",
    "transforms.summary": "module.summary",
    "transforms.trace": _PUBLIC,
    "transforms.units": _PUBLIC,
}


class _MovedModules:
    """A finder and loader for `MOVED`. It comes last, and so sees only imports that would fail."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        package, _, inner = name.partition(".")
        if package != _PACKAGE or inner not in MOVED:
            return None
        return ModuleSpec(name, self, loader_state=MOVED[inner])  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        home = import_module(f"{_PACKAGE}.{module.__spec__.loader_state}".rstrip("."))
        names = getattr(home, "__all__", [name for name in vars(home) if name[:2] != "__"])
        vars(module).update({name: getattr(home, name) for name in names})


def accept_released_names() -> None:
    sys.meta_path.append(_MovedModules())


def publish(module_name: str) -> None:
    """Makes a public module the `__module__` of the classes and functions that it exports."""
    module = sys.modules[module_name]
    for name in module.__all__:
        value = getattr(module, name)
        is_definition = isinstance(value, type | FunctionType) and value.__qualname__ == name
        if is_definition and value.__module__.startswith(f"{_PACKAGE}."):
            value.__module__ = module_name
