"""Greedy decoding with `hesper_typed.models`."""

import hesper_typed as ht
from benchmarks.contenders import Prepared, hesper
from hesper_typed import models

describe = hesper.describe


def prepare(generation):
    before = ht.stats().live_bytes
    model = models.load(generation.model)
    weights = {id(tensor): tensor.nbytes for tensor in model.state_dict().values()}

    def generate():
        for token in models.generate(model, generation.prompt, generation.LENGTH):
            yield token, ht.stats()

    def read(steps):
        tokens, stats = zip(*steps, strict=True)
        first, last, count = stats[1], stats[-1], len(stats) - 2  # The first step is traced.
        memory = max(step.live_bytes for step in stats) - before
        return tokens, {
            "submits per token": (last.submits - first.submits) / count,
            "kernels per token": (last.dispatches - first.dispatches) / count,
            "device memory over weights": memory / sum(weights.values()),
        }

    return Prepared(generation.in_stretches(generate), read)
