"""The example's own jitted step."""

import hesper_typed as ht
from benchmarks.contenders import Prepared
from benchmarks.contenders.hesper import describe
from benchmarks.training import RATE, example

__all__ = ["describe", "prepare"]


def prepare(workload):
    gpt, model, optimizer = example(), workload.model(), ht.optim.AdamW(RATE)
    windows, forward = ht.asarray(workload.windows()), ht.jit(gpt.loss)

    def run():
        if workload.is_forward_only:
            return forward(model, windows).item()
        return gpt.step(model, optimizer, windows).item()

    return Prepared(run, float, warm_ups=4)
