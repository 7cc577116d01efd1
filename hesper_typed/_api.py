"""The public names of `hesper_typed`: whatever is imported here."""

from hesper_typed import distributed as distributed
from hesper_typed import nn as nn
from hesper_typed import optim as optim
from hesper_typed.io import load as load
from hesper_typed.io import load_metadata as load_metadata
from hesper_typed.io import save as save
from hesper_typed.io.checkpoints import load_checkpoint as load_checkpoint
from hesper_typed.io.checkpoints import save_checkpoint as save_checkpoint
from hesper_typed.runtime import CompileError as CompileError
from hesper_typed.runtime import DeviceError as DeviceError
from hesper_typed.runtime import TracingError as TracingError
from hesper_typed.runtime import device as device
from hesper_typed.runtime import set_verbose as set_verbose
from hesper_typed.runtime import stats as stats
from hesper_typed.shapes.dtypes import DType as DType
from hesper_typed.shapes.errors import DTypeError as DTypeError
from hesper_typed.shapes.errors import ShapeError as ShapeError
from hesper_typed.tensor import *  # noqa: F403
from hesper_typed.tensor.quantize import quantize as quantize
from hesper_typed.transforms.checked import checked as checked
from hesper_typed.transforms.grad import grad as grad
from hesper_typed.transforms.grad import value_and_grad as value_and_grad
from hesper_typed.transforms.jit import RetraceWarning as RetraceWarning
from hesper_typed.transforms.jit import jit as jit
from hesper_typed.transforms.profile import profile as profile
from hesper_typed.transforms.trace import TensorDesc as TensorDesc
from hesper_typed.transforms.trace import trace as trace
from hesper_typed.transforms.units import Bytes as Bytes
from hesper_typed.transforms.units import BytesPerElement as BytesPerElement
from hesper_typed.transforms.units import Elements as Elements
from hesper_typed.transforms.units import Flops as Flops
from hesper_typed.transforms.units import FlopsPerElement as FlopsPerElement
