"""The library's logger. It is quiet unless `HESPER_LOG_LEVEL` or `set_verbose` says otherwise."""

import logging
import os
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Final

_QUIET: Final = ("silent", "quiet", "error", "warn", "warning", "off", "0", "false", "none", "")
_LEVELS: Final = {
    "info": logging.INFO,
    **dict.fromkeys(("debug", "1", "true", "on"), logging.DEBUG),
    **dict.fromkeys(_QUIET, logging.WARNING),
}

logger: Final = logging.getLogger("hesper_typed")


class _LastResort(logging.Handler):
    """Prints on stderr, unless the application has set up a handler that will get the record."""

    def emit(self, record: logging.LogRecord) -> None:
        if len(logger.handlers) == 1 and not (logger.propagate and logging.root.handlers):
            print(f"hesper: {record.getMessage()}", file=sys.stderr)


@contextmanager
def stderr_to_log() -> Iterator[None]:
    """Drivers write to the file descriptor as they load, such as Mesa about `XDG_RUNTIME_DIR`."""
    with ExitStack() as stack:
        try:
            captured = stack.enter_context(tempfile.TemporaryFile())
            original = os.dup(2)
        except OSError:  # There is no stderr, or nowhere to put it.
            original = None
        if original is None:
            yield
            return
        os.dup2(captured.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(original, 2)
            os.close(original)
            captured.seek(0)
            for line in dict.fromkeys(captured.read().decode(errors="replace").splitlines()):
                logger.debug("driver: %s", line)


def _read_environment() -> None:
    if (name := os.environ.get("HESPER_LOG_LEVEL")) is None:
        return
    if (level := _LEVELS.get(name.strip().lower())) is None:
        warnings.warn(f"HESPER_LOG_LEVEL={name!r} is not debug, info or quiet", stacklevel=1)
    logger.setLevel(level or logging.WARNING)


logger.addHandler(_LastResort())
_read_environment()
