"""`hesper devices`: lists the WebGPU adapters with their features and limits."""

import argparse
import os
import textwrap

HELP = "list the adapters with their features and limits, and mark the chosen one"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--all", action="store_true", help="show every feature and limit, not only those in use"
    )


def run(arguments: argparse.Namespace) -> int:
    from hesper_typed.runtime import DeviceError, backend
    from hesper_typed.runtime.webgpu.adapter import (
        FEATURES,
        LIMITS,
        candidates,
        describe,
        find_adapters,
    )

    adapters = find_adapters()
    if not adapters:
        raise DeviceError(backend.NO_ADAPTER)
    is_numpy = os.environ.get("HESPER_DEVICE", "").strip().lower() == "numpy"
    allowed, in_use, failure = [] if is_numpy else candidates(adapters), None, None
    try:
        in_use = backend.executor().device
    except DeviceError as error:  # The list is of most use when nothing opens.
        failure = error
    chosen = next((adapter for adapter in allowed if describe(adapter) == in_use), None)
    for position, adapter in enumerate(adapters):
        device = describe(adapter)
        features = sorted(name for name in adapter.features if arguments.all or name in FEATURES)
        print(f"{'*' if adapter is chosen else ' '} {position}: {device}")
        print(f"     driver: {device.driver or 'unknown'}")
        text = f"     features: {', '.join(features) or 'none'}"
        print(textwrap.fill(text, 100, subsequent_indent=" " * 7, break_on_hyphens=False))
        for name in adapter.limits if arguments.all else LIMITS.values():
            print(f"     {name}: {adapter.limits[name]:,}")
    if failure:
        raise failure
    if is_numpy:
        print("None is chosen, as HESPER_DEVICE is numpy.")
    else:
        print("* is chosen. HESPER_ADAPTER picks another, by number or by part of its name.")
    if in_use and backend.is_numpy_faster(in_use):
        print("It is a software adapter: HESPER_DEVICE=numpy runs most models faster.")
    return 0
