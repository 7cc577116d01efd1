"""Models of einops' functions."""

from hesper_typed.shapes.rule import RULES
from hesper_typed.shapes.values import OPAQUE

from ...domain.sequences import list_of
from ...domain.traversal import tensors_in
from ...domain.values import Role, Series, Untyped, Value, present
from ..machine.frame import Arguments, Frame
from ..operations.rules import apply_rule
from .registry import ANY_NUMBER, Model, model


def _einops(name: str) -> Model:
    def applied(frame: Frame, values: list[Value], arguments: Arguments) -> Value:
        """einops takes any library's arrays, and only ours follow our rules."""
        if not any(map(_holds_tensor, values)):
            return OPAQUE
        result = apply_rule(frame, RULES[name], arguments)
        return (
            list_of(result.parts)
            if isinstance(result, Series) and name.endswith("unpack")
            else result
        )

    return applied


def _holds_tensor(value: Value) -> bool:
    value = present(value)
    return any(tensors_in(value)) or (isinstance(value, Untyped) and value.role is Role.TENSOR)


for _name in ("einsum", "pack", "rearrange", "reduce", "repeat", "unpack"):
    model(f"einops.{_name}", takes=ANY_NUMBER[1:])(_einops(f"einops.{_name}"))
