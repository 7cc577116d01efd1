"""Builds byte-pair encoding (BPE) tokenizers from a vocabulary and its merges or scores."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Final

from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers

from hesper_typed.models._tokenization.word_patterns import KEEP_WHOLE_WORDS, WORD_PATTERNS

_SPACE: Final = "\N{LOWER ONE EIGHTH BLOCK}"


def byte_level(numbers: dict[str, int], merges: Sequence[str], splitting: str) -> Tokenizer:
    """Byte-level BPE, as in GPT-2. Each merge is two tokens with a space between."""
    model = models.BPE(numbers, pairs(merges), ignore_merges=splitting in KEEP_WHOLE_WORDS)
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
