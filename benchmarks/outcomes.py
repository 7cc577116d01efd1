"""The ground truth for a mutant: what happens when its `main()` runs, in a process of its own."""

import importlib
import multiprocessing
import os
import re
import sys
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

import hesper_typed as ht

TIMEOUT_SECONDS = 60
# What NumPy and unpacking say about shapes, in a plain ValueError or IndexError.
ABOUT_SHAPES = re.compile(
    "shape|broadcast|axis|dimension|values to unpack|too many indices|out of range"
)


class Outcome(NamedTuple):
    """`raises` is a shape or dtype error, and `other` is any other failure."""

    label: Literal["raises", "runs", "other"]
    message: str = ""


class Sender(Protocol):
    """The writing end of a pipe, whose class depends on the platform."""

    def send(self, outcome: Outcome, /) -> None: ...


def prepare_runs() -> None:
    """Chooses the NumPy device, and loads the library once for all the forked children."""
    # The programs are tiny, so no child needs a pool of BLAS threads.
    os.environ.update(HESPER_DEVICE="numpy", OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1")
    importlib.import_module("hesper_typed.nn").Linear(1, 1)


def outcome_of(module: str, folder: Path) -> Outcome:
    """Imports `module` from `folder` in a child process, and calls its `main()`."""
    if sys.platform == "linux":
        context = multiprocessing.get_context("fork")
    else:
        context = multiprocessing.get_context("spawn")
    reader, writer = context.Pipe(duplex=False)
    child = context.Process(target=run_in_child, args=(module, folder, writer))
    child.start()
    writer.close()
    try:
        return reader.recv() if reader.poll(TIMEOUT_SECONDS) else Outcome("other", "timed out")
    except EOFError:
        return Outcome("other", "crashed")
    finally:
        child.kill()
        child.join()
        reader.close()


def run_in_child(module: str, folder: Path, parent: Sender) -> None:
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    sys.dont_write_bytecode = True
    sys.path.insert(0, str(folder))
    try:
        ht.random.seed(0)
        importlib.import_module(module).main()
    except BaseException as error:
        message = f"{type(error).__name__}: {error}"[:300]
        parent.send(Outcome("raises" if is_shape_error(error) else "other", message))
    else:
        parent.send(Outcome("runs"))


def is_shape_error(error: BaseException) -> bool:
    if isinstance(error, ht.ShapeError | ht.DTypeError) or "Einops" in type(error).__name__:
        return True
    return isinstance(error, ValueError | IndexError) and bool(ABOUT_SHAPES.search(str(error)))
