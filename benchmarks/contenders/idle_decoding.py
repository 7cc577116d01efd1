"""A program that decodes a text for each line of its input, and prints what a token cost.

It uses only names that the first release has. The time is CPU time, of all the process's threads.
"""

import json
import sys
import time
from pathlib import Path

import hesper_typed as ht
from hesper_typed import models

PROMPT = (6403, 1980, 253, 655)
SKIPPED, TIMED = 16, 96
"""The first tokens pay for the prompt, the trace, and buffers and their bind groups."""


def measure(model):
    tokens = models.generate(model, PROMPT, SKIPPED + TIMED + 1)
    for _ in range(SKIPPED):
        next(tokens)
    dispatches, started = ht.stats().dispatches, time.process_time()
    for _ in range(TIMED):
        next(tokens)
    return {
        "seconds": (time.process_time() - started) / TIMED,
        "dispatches": (ht.stats().dispatches - dispatches) / TIMED,
        "root": str(Path(ht.__file__).parents[1]),
    }


if __name__ == "__main__":
    model = models.load(sys.argv[1])
    for _ in sys.stdin:
        print(json.dumps(measure(model)), flush=True)
