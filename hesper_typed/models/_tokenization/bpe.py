"""Builds byte-pair encoding (BPE) tokenizers from a vocabulary and its merges or scores."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Final

from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers

_SPACE: Final = "\N{LOWER ONE EIGHTH BLOCK}"

_GPT2: Final = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_LLAMA3: Final = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_UPPER: Final = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
_LOWER: Final = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_TEKKEN: Final = (
    rf"[^\r\n\p{{L}}\p{{N}}]?({_UPPER}*{_LOWER}+|{_UPPER}+{_LOWER}*)"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)

WORD_PATTERNS: Final[dict[str, tuple[str, ...]]] = {
    "default": (r"[\p{P}\$\+<=>\^~\|]+", _GPT2, r"\p{N}+", r"[0-9]{3}"),
    "gpt-2": (_GPT2,),
    **dict.fromkeys(("smollm", "starcoder"), (r"\p{N}", _GPT2)),
    **dict.fromkeys(("llama-bpe", "llama3", "llama-v3", "falcon3", "smaug-bpe"), (_LLAMA3,)),
    **dict.fromkeys(("qwen2", "deepseek-r1-qwen"), (_LLAMA3.replace("{1,3}", ""),)),
    "tekken": (_TEKKEN,),
}
"""The pre-tokeniser's patterns, applied in turn, for each value of GGUF's `tokenizer.ggml.pre`."""

FROM_TIKTOKEN: Final = ("llama-bpe", "llama3", "llama-v3", "falcon3", "tekken")
"""These skip merging for a word that is in the vocabulary, and add the start token by default."""


def byte_level(numbers: dict[str, int], merges: Sequence[str], splitting: str) -> Tokenizer:
    """Byte-level BPE, as in GPT-2. Each merge is two tokens with a space between."""
    model = models.BPE(numbers, pairs(merges), ignore_merges=splitting in FROM_TIKTOKEN)
    splits = [pre_tokenizers.Split(Regex(each), "isolated") for each in WORD_PATTERNS[splitting]]
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer = Tokenizer(model)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*splits, as_bytes])
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def sentencepiece(
    numbers: dict[str, int], merges: list[tuple[str, str]], unknown: str | None, adds_space: bool
) -> Tokenizer:
    """SentencePiece BPE, which merges characters, with byte fallback for unknown ones."""
    tokenizer = Tokenizer(models.BPE(numbers, merges, unk_token=unknown, byte_fallback=True))
    prefix = [normalizers.Prepend(_SPACE)] if adds_space else []
    strip = [decoders.Strip(" ", left=1)] if adds_space else []
    tokenizer.normalizer = normalizers.Sequence([*prefix, normalizers.Replace(" ", _SPACE)])
    tokenizer.decoder = decoders.Sequence(
        [decoders.Replace(_SPACE, " "), decoders.ByteFallback(), decoders.Fuse(), *strip]
    )
    return tokenizer


def merges_by_score(scores: Mapping[str, float]) -> list[tuple[str, str]]:
    """Derives merges from SentencePiece's scores: the pair with the best-scoring union is first."""
    return [
        (token[:cut], token[cut:])
        for token in sorted(scores, key=lambda token: -scores[token])
        for cut in range(len(token) - 1, 0, -1)
        if token[:cut] in scores and token[cut:] in scores
    ]


def pairs(merges: Sequence[str]) -> list[tuple[str, str]]:
    cuts = (merge.find(" ", 1) for merge in merges)
    return [(merge[:cut], merge[cut + 1 :]) for merge, cut in zip(merges, cuts, strict=True)]


@contextmanager
def library_errors(source: str) -> Iterator[None]:
    try:
        yield
    except ValueError:
        raise
    except Exception as error:  # The library raises nothing narrower.
        raise ValueError(f"{source} is not a valid tokenizer: {error}") from None
