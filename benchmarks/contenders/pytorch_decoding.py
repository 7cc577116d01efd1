"""Greedy decoding with transformers on the CPU, in a bare loop over its key-value cache."""

import os
import sys
import warnings

import torch

from benchmarks.contenders import Prepared, pytorch_cpu

# transformers would take this repository's kernels/ for the package of that name.
sys.modules["kernels"] = None
os.environ["USE_HUB_KERNELS"] = "NO"

import transformers  # noqa: E402

describe = pytorch_cpu.describe


def prepare(generation):
    warnings.simplefilter("ignore", FutureWarning)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    model = transformers.AutoModelForCausalLM.from_pretrained(generation.model, dtype=torch.float32)

    @torch.inference_mode()
    def generate():
        unread, cache = list(generation.prompt), None
        for _ in range(generation.LENGTH):
            output = model(torch.tensor([unread]), past_key_values=cache, logits_to_keep=1)
            unread, cache = [int(output.logits[0, -1].argmax())], output.past_key_values
            yield unread[0]

    return Prepared(generation.in_stretches(generate), lambda tokens: (tuple(tokens), {}))
