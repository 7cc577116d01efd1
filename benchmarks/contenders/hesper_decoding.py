"""Greedy decoding with `hesper_typed.models`."""

import hesper_typed as ht
from benchmarks.contenders import Prepared, hesper
from hesper_typed import models

describe = hesper.describe


def prepare(generation):
    model = models.load(generation.model)
    weights = {id(tensor): tensor.nbytes for tensor in model.state_dict().values()}

    def run():
        return [
            (token, ht.stats())
            for token in models.generate(model, generation.prompt, generation.tokens)
        ]

    def read(steps):
        tokens, stats = zip(*steps, strict=True)
        first, last, count = stats[1], stats[-1], len(stats) - 2  # The first step is traced.
        return list(tokens), {
            "submits per token": (last.submits - first.submits) / count,
            "kernels per token": (last.dispatches - first.dispatches) / count,
            "device memory over weights": max(s.live_bytes for s in stats) / sum(weights.values()),
        }

    return Prepared(run, read)
