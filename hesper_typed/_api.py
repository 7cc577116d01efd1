"""The public names of `hesper_typed`: whatever is imported here."""

from hesper_typed import nn as nn, optim as optim
from hesper_typed.io import load as load, load_metadata as load_metadata, save as save
from hesper_typed.runtime import (
    CompileError as CompileError,
    DeviceError as DeviceError,
    TracingError as TracingError,
    device as device,
    set_verbose as set_verbose,
    stats as stats,
)
from hesper_typed.shapes.dtypes import DType as DType
from hesper_typed.shapes.errors import DTypeError as DTypeError, ShapeError as ShapeError
from hesper_typed.tensor import *  # noqa: F403
from hesper_typed.tensor.quantize import quantize as quantize
from hesper_typed.transforms.checked import checked as checked
from hesper_typed.transforms.grad import grad as grad, value_and_grad as value_and_grad
from hesper_typed.transforms.jit import RetraceWarning as RetraceWarning, jit as jit
from hesper_typed.transforms.trace import TensorDesc as TensorDesc, trace as trace
