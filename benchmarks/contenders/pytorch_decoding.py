"""Greedy decoding with transformers on the CPU, in a bare loop over its key-value cache."""

import torch
import transformers

from benchmarks.contenders import Prepared, pytorch_cpu

describe = pytorch_cpu.describe


def prepare(generation):
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    model = transformers.AutoModelForCausalLM.from_pretrained(generation.model, dtype=torch.float32)

    @torch.inference_mode()
    def run():
        tokens, unread, cache = [], list(generation.prompt), None
        for _ in range(generation.tokens):
            output = model(torch.tensor([unread]), past_key_values=cache, logits_to_keep=1)
            unread, cache = [int(output.logits[0, -1].argmax())], output.past_key_values
            tokens += unread
        return tokens

    return Prepared(run, lambda tokens: (tokens, {}))
