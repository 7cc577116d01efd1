"""One rule per operation. Importing this package registers them all in `RULES`."""

from hesper_typed.shapes.rules import (  # noqa: F401
    attributes,
    contraction,
    creation,
    einops,
    elementwise,
    images,
    indexing,
    initializers,
    joining,
    layers,
    linalg,
    mapping,
    patterns,
    reductions,
    reshaping,
    sequences,
    signals,
)
