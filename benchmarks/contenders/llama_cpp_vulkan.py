"""llama.cpp's Vulkan backend, as `llama-bench` times it. It decodes no particular text."""

import json
import os

from benchmarks.contenders import Prepared
from tests.models import llama_cpp

os.environ.setdefault("GGML_VK_VISIBLE_DEVICES", "0")  # Without it, a CPU adapter is passed over.


def describe():
    listing, _ = llama_cpp.run("llama-bench", "--list-devices")
    devices = [line.strip() for line in listing.splitlines() if line.strip().startswith("Vulkan")]
    if not devices:
        raise RuntimeError("it lists no Vulkan device")
    return f"llama.cpp on {devices[0]}"


def prepare(generation):
    def run():
        options = ("-p", 0, "-n", generation.STRETCH, "-r", 2, "-ngl", 999, "-dev", "Vulkan0")
        output, _ = llama_cpp.run("llama-bench", "-m", generation.model, *options, "-o", "json")
        return min(json.loads(output)[0]["samples_ns"]) / 1e9

    return Prepared(run, lambda _: (None, {}), warm_ups=1, times_itself=True)
