"""Runs llama.cpp's programs: those under `LLAMA_PREFIX`, or conda-forge's, installed on demand."""

import functools
import os
import shutil
import subprocess
from pathlib import Path

from tests.models import to_gguf

PACKAGE = "llama.cpp=9222"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


@functools.cache
def prefix():
    if "LLAMA_PREFIX" in os.environ:
        return Path(os.environ["LLAMA_PREFIX"])
    folder = Path.home() / ".cache" / "hesper-typed" / PACKAGE.replace("=", "-")
    if not (folder / "bin" / "llama-quantize").exists():
        if not shutil.which("micromamba"):
            raise RuntimeError("install micromamba, or set LLAMA_PREFIX to where llama.cpp is")
        command = ["micromamba", "create", "-qy", "-p", folder, "-c", "conda-forge", PACKAGE]
        subprocess.run(command, check=True)
    return folder


def run(program, *arguments):
    """Its stdout and stderr."""
    command = [prefix() / "bin" / program, *map(str, arguments)]
    result = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, encoding="utf-8", errors="replace"
    )
    if result.returncode:
        raise RuntimeError(f"{program} failed:\n{result.stderr[-2000:]}")
    return result.stdout, result.stderr


def quantized_smollm2(folder, kind):
    """Converts SmolLM2-135M-Instruct, and has `llama-quantize` make a file of the given kind."""
    from huggingface_hub import snapshot_download

    source = Path(snapshot_download(SMOLLM2, allow_patterns=["*.json", "model.safetensors"]))
    whole = to_gguf.convert(source, folder / "smollm2-bf16.gguf", "BF16", splitting="smollm")
    run("llama-quantize", whole, path := folder / f"smollm2-{kind}.gguf", kind)
    whole.unlink()
    return path
