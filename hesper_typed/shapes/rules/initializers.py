"""The rules of `nn.init`. Each function returns the tensor that it fills."""

from hesper_typed.shapes.dtypes import FLOATING
from hesper_typed.shapes.errors import ShapeError
from hesper_typed.shapes.promotion import common_dtypes, require
from hesper_typed.shapes.readers import read_as_is, read_operand, read_size, read_tensor
from hesper_typed.shapes.rule import rule
from hesper_typed.shapes.rules.images import check_groups
from hesper_typed.shapes.rules.layers import match
from hesper_typed.shapes.size import Size
from hesper_typed.shapes.values import Operand, TensorType, Value


@rule("zeros_", "ones_", tensor=read_tensor)
def filled(tensor: TensorType) -> TensorType:
    return tensor


@rule("constant_", tensor=read_tensor, val=read_operand)
def constant(tensor: TensorType, val: Operand) -> TensorType:
    return tensor.with_dtypes(common_dtypes((tensor, val)))


@rule("eye_", tensor=read_tensor)
def matrix(tensor: TensorType) -> TensorType:
    match(tensor=(tensor, "rows columns"))
    return tensor


@rule("dirac_", tensor=read_tensor, groups=read_size)
def kernels(tensor: TensorType, groups: Size | None = None) -> TensorType:
    if tensor.shape.rank is not None and tensor.shape.rank < 3:
        raise ShapeError(f"expected a convolution's weight, got {tensor.shape}")
    if groups is not None:
        check_groups("dirac_", groups, tensor.shape[0])
    return tensor


@rule(
    "uniform_",
    "normal_",
    "trunc_normal_",
    tensor=read_tensor,
    options=read_as_is,
    keywords=read_as_is,
)
def drawn(tensor: TensorType, *options: Value, **keywords: Value) -> TensorType:
    return require(tensor, FLOATING)


@rule(
    *("xavier_uniform_", "xavier_normal_", "kaiming_uniform_", "kaiming_normal_", "orthogonal_"),
    tensor=read_tensor,
    options=read_as_is,
    keywords=read_as_is,
)
def weight(tensor: TensorType, *options: Value, **keywords: Value) -> TensorType:
    if tensor.shape.rank is not None and tensor.shape.rank < 2:
        raise ShapeError(f"expected a weight with axes for outputs and inputs, got {tensor.shape}")
    return drawn(tensor)


@rule("sparse_", tensor=read_tensor, options=read_as_is, keywords=read_as_is)
def sparse(tensor: TensorType, *options: Value, **keywords: Value) -> TensorType:
    return drawn(matrix(tensor))
