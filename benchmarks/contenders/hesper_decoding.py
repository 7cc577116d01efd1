"""Greedy decoding with `hesper_typed.models`."""

import itertools

import hesper_typed as ht
from benchmarks.contenders import Prepared, hesper
from hesper_typed import models

describe = hesper.describe


def prepare(generation):
    before = ht.stats().live_bytes
    model = models.load(generation.model)
    weights = {id(tensor): tensor.nbytes for tensor in model.state_dict().values()}
    computed = next(iter(model.parameters().values()))

    def generate():
        tokens = models.generate(model, generation.prompt, generation.LENGTH + 1)
        for token in itertools.islice(tokens, generation.LENGTH):
            yield token, ht.stats()

    stretch = generation.in_stretches(generate)

    def run():
        # Decoding runs a step ahead. Each stretch inherits one, so it must leave one finished.
        steps = stretch()
        ht.eval(computed)  # Waits for the device.
        return steps

    def read(steps):
        tokens, stats = zip(*steps, strict=True)
        first, last, count = stats[1], stats[-1], len(stats) - 2  # The first step is traced.
        memory = max(step.live_bytes for step in stats) - before
        return tokens, {
            "submits per token": (last.submits - first.submits) / count,
            "kernels per token": (last.dispatches - first.dispatches) / count,
            "device memory over weights": memory / sum(weights.values()),
        }

    return Prepared(run, read)
