"""The `hesper` command: finds the subcommand, and turns failures into one line and a status."""

import argparse
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module, metadata
from typing import Final

COMMANDS: Final = ("check", "shapes", "generate", "devices", "tune")
EXAMPLES: Final = """\
examples:
  hesper check model.py      find shape and dtype mistakes
  hesper shapes model.py     print the source with each line's shape
  hesper generate distilbert/distilgpt2 --prompt "Once upon a time" --tokens 40
  hesper devices             list the adapters
"""
BROKEN_PIPE: Final = 141  # What a shell reports for SIGPIPE, which Windows does not have.


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    try:
        status: int = arguments.run(arguments)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        # Python flushes stdout once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return BROKEN_PIPE
    except Exception as error:
        if not _is_the_users(error):
            raise
        print(f"hesper: {error}", file=sys.stderr)
        return 1
    return status


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="hesper",
        description="Check tensor shapes with mypy, and run models as WGSL.",
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "--version", action="version", version=f"hesper {metadata.version('hesper-typed')}"
    )
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in COMMANDS:
        command = import_module(f"hesper_typed.cli.{name}")
        subparser = subparsers.add_parser(name, help=command.HELP, description=command.HELP)
        command.add_arguments(subparser)
        subparser.set_defaults(run=command.run)
    return parser


def _is_the_users(error: Exception) -> bool:
    """Whether the cause is the input or the machine. A fault of ours keeps its traceback."""
    from hesper_typed.runtime import DeviceError

    return isinstance(error, ValueError | OSError | IndexError | ImportError | DeviceError)
