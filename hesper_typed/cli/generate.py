"""`hesper generate`: continues a prompt with a pretrained model."""

import argparse
import sys
import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Final

if TYPE_CHECKING:
    from hesper_typed.models import LanguageModel, Sampler

HELP: Final = "generate text with a pretrained language model"

_DEFAULT_TOKENS: Final = 128
_EXAMPLES: Final = """\
examples:
  hesper generate distilbert/distilgpt2 --prompt "Once upon a time" --tokens 40
  hesper generate model.gguf --chat --prompt "What is a tensor?" --temperature 0.7 --top-p 0.9
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = _EXAMPLES
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.add_argument(
        "model", metavar="MODEL", help="a Hugging Face name, a folder or a GGUF file"
    )
    prompt = parser.add_mutually_exclusive_group(required=True)
    prompt.add_argument("--prompt", metavar="TEXT", help="the text to continue")
    prompt.add_argument("--prompt-file", metavar="FILE", help="read it from a file, or - for stdin")
    parser.add_argument(
        "--tokens", type=int, metavar="N", help=f"the most to generate (default {_DEFAULT_TOKENS})"
    )

    add = parser.add_argument_group("chat").add_argument
    add("--chat", action="store_true", help="answer the prompt, with the model's chat template")
    add("--system", metavar="TEXT", help="the system message; implies --chat")

    add = parser.add_argument_group("sampling").add_argument
    add("--temperature", type=float, metavar="T", help="sample, rather than take the likeliest")
    add("--top-k", type=int, metavar="K", help="sample among the K likeliest tokens")
    add("--top-p", type=float, metavar="P", help="sample among the likeliest that add up to P")
    add(
        "--min-p", type=float, metavar="P", help="sample among those at least P times the likeliest"
    )
    add("--repetition-penalty", type=float, default=1.0, metavar="R", help="above 1, repeat less")
    add("--seed", type=int, metavar="N", help="make the sampling repeatable")
    add("--stop", action="append", default=[], metavar="TEXT", help="end before TEXT; repeatable")
    add("--ignore-eos", action="store_true", help="go on past the model's own stop tokens")

    add = parser.add_argument_group("loading").add_argument
    add("--revision", metavar="NAME", help="a branch, tag or commit on Hugging Face")
    add("--quantize", choices=["q8_0"], help="pack the weights as they are loaded")
    add(
        "--cache-dtype",
        choices=["float32", "float16"],
        default="float32",
        help="how keys and values are stored (default float32)",
    )
    add(
        "--ignore-option",
        action="append",
        default=[],
        metavar="OPTION",
        help="accept an unknown option in the model's configuration; repeatable",
    )


def run(arguments: argparse.Namespace) -> int:
    import hesper_typed as ht
    from hesper_typed.models._generation import generate, require_fit
    from hesper_typed.models._loading import Loader, open_checkpoint

    # Everything that can be refused comes before the weights.
    sampler, text = _sampler(arguments), _prompt_text(arguments)
    if "" in arguments.stop:
        raise ValueError("--stop needs a text that is not empty")
    checkpoint = open_checkpoint(arguments.model, revision=arguments.revision, for_weights=True)
    loader = Loader(checkpoint, quantize=arguments.quantize, ignore=arguments.ignore_option)
    tokenizer = checkpoint.tokenizer()
    is_chat = arguments.chat or arguments.system is not None
    context = loader.model.context
    if is_chat:
        prompt = tokenizer.encode_chat(_messages(text, arguments.system), context=context)
    else:
        start = [] if tokenizer.start_token is None else [tokenizer.start_token]
        prompt = tokenizer.encode(text, context=context) or start
    room = max(context - len(prompt), 1)
    count = min(_DEFAULT_TOKENS, room) if arguments.tokens is None else arguments.tokens
    require_fit(loader.model, prompt, count)
    if arguments.seed is not None:
        ht.random.seed(arguments.seed)

    stop = () if arguments.ignore_eos else tokenizer.stop_tokens
    model, dtype = loader.load(), ht.DType(arguments.cache_dtype)
    timer = _TokenTimer(
        generate(model, prompt, count, sampler=sampler, stop=stop, cache_dtype=dtype)
    )
    print("" if is_chat else text, end="", flush=True)
    for piece in tokenizer.stream(timer, after=() if is_chat else prompt, stop=arguments.stop):
        print(piece, end="", flush=True)
    print(flush=True)
    print(f"{timer.report(len(prompt))} on {ht.device().name}{_advice(model)}", file=sys.stderr)
    return 0


def _advice(model: "LanguageModel") -> str:
    from hesper_typed.runtime import backend, device

    weights = {id(tensor): tensor for tensor in model.state_dict().values()}.values()
    decoded_bytes = sum(4 * x.size for x in weights if x.nbytes < 4 * x.size)
    if backend.is_numpy_faster(device(), sum(x.nbytes for x in weights), decoded_bytes):
        return "; HESPER_DEVICE=numpy would be faster than this software adapter"
    return ""


def _sampler(arguments: argparse.Namespace) -> "Sampler":
    from hesper_typed.models import Sampler

    top_p = 1.0 if arguments.top_p is None else arguments.top_p
    sampler = Sampler(arguments.temperature or 0.0, arguments.top_k, top_p, arguments.min_p or 0.0)
    if arguments.temperature is None and sampler != Sampler():
        raise ValueError(
            "--top-k, --top-p and --min-p need --temperature; without it, decoding is greedy"
        )
    return replace(sampler, repetition_penalty=arguments.repetition_penalty)


def _prompt_text(arguments: argparse.Namespace) -> str:
    from hesper_typed.models._core.config import decode_text

    if (file := arguments.prompt_file) is None:
        return str(arguments.prompt).removeprefix("\ufeff").replace("\r\n", "\n")
    data = sys.stdin.buffer.read() if file == "-" else Path(file).read_bytes()
    # Editors end a file with a line end, which is no part of the text to continue.
    return decode_text(data, file).removesuffix("\n")


def _messages(text: str, system: str | None) -> list[dict[str, str]]:
    messages = [] if system is None else [{"role": "system", "content": system}]
    return [*messages, {"role": "user", "content": text}]


class _TokenTimer:
    """Wraps a token stream, and times each token."""

    def __init__(self, tokens: Iterable[int]) -> None:
        self._tokens = tokens
        self._seconds: list[float] = []

    def __iter__(self) -> Iterator[int]:
        start = time.perf_counter()
        for token in self._tokens:
            self._seconds.append(time.perf_counter() - start)
            yield token
            start = time.perf_counter()

    def report(self, prompt_tokens: int) -> str:
        if not self._seconds:
            return "0 tokens"
        # The first token pays for the prompt, and the second for tracing and compiling the step.
        steady = self._seconds[2:] or self._seconds[-1:]
        start, rate = sum(self._seconds[:2]), len(steady) / sum(steady)
        return (
            f"{len(self._seconds)} tokens after a prompt of {prompt_tokens}: "
            f"{start:.2f} s to start, then {rate:.1f} tokens/s"
        )
