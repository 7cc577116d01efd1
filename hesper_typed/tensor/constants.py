"""The named dtypes and numeric constants."""

import math
from typing import Final

from hesper_typed.shapes.dtypes import DType

float32: Final = DType.float32
float16: Final = DType.float16
int32: Final = DType.int32
uint32: Final = DType.uint32
bool: Final = DType.bool

e: Final = math.e
pi: Final = math.pi
inf: Final = math.inf
nan: Final = math.nan
newaxis: Final = None
