"""Prompts that are too long, and replies that end inside a character."""

import random

import pytest
import tokenizers
from tokenizers import AddedToken, decoders, normalizers, pre_tokenizers

from hesper_typed import models
from hesper_typed.models._tokenization import bpe
from hesper_typed.models._tokenization.chat_template import ChatTemplate
from tests.models import tiny

BYTES = [f"<0x{byte:02X}>" for byte in range(256)]
TEXT = "a\n🦙🦙 é\ufffd日本a\ufffd\ufffd"
CONTEXT = 48


def numbered(tokens):
    return {token: number for number, token in enumerate(tokens)}


def wrapped(backend):
    template = ChatTemplate("{% for m in messages %}{{ m.content }}{% endfor %}", {})
    return models.Tokenizer(backend, vocab=999, start_token=None, stop_tokens=[], template=template)


def byte_fallback():
    backend = bpe.sentencepiece(numbered([*BYTES, "a", "▁"]), [], None, adds_space=False)
    return backend, {bytes([byte]): byte for byte in range(256)} | {b"a": 256, b" ": 257}


def byte_fallback_with_metaspace():
    backend, numbers = byte_fallback()
    metaspace = decoders.Metaspace(prepend_scheme="never")
    backend.decoder = decoders.Sequence([metaspace, decoders.ByteFallback(), decoders.Fuse()])
    return backend, numbers


def byte_level():
    """It has tokens that straddle characters."""
    spell = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False).pre_tokenize_str
    letters = {}
    for character in TEXT:
        letters |= zip(character.encode(), spell(character)[0][0], strict=True)
    data = TEXT.encode()
    pieces = sorted({data[at : at + size] for at in range(len(data)) for size in (1, 2, 5)})
    tokens = ["".join(map(letters.get, piece)) for piece in pieces]
    return bpe.byte_level(numbered(tokens), [], "gpt-2"), numbered(pieces)


KINDS = pytest.mark.parametrize("kind", [byte_fallback, byte_fallback_with_metaspace, byte_level])


@KINDS
def test_tokens_cut_anywhere_decode_as_python_decodes_their_bytes(kind):
    backend, numbers = kind()
    backend.add_special_tokens(["<pad>"])
    tokenizer, data, rng = wrapped(backend), TEXT.encode(), random.Random(0)
    numbers[b""] = backend.token_to_id("<pad>")
    for start in range(len(data)):
        for stop in range(start, len(data) + 1):
            rest, tokens = data[start:stop], []
            while rest:
                piece = rng.choice([rest[:size] for size in (0, 1, 2, 5) if rest[:size] in numbers])
                tokens, rest = [*tokens, numbers[piece]], rest[len(piece) :]
            want = data[start:stop].decode(errors="replace")
            assert tokenizer.decode([*tokens, 998]) == want
            assert "".join(tokenizer.stream(tokens)) == want


@KINDS
def test_a_stream_completes_the_character_that_its_prompt_began(kind):
    backend, numbers = kind()
    tokens = [numbers[bytes([byte])] for byte in "a🦙🦙 é".encode()]
    for cut in (1, 2, 3, 4):
        assert list(wrapped(backend).stream(tokens[cut:], after=tokens[:cut])) == list("🦙🦙 é")


def test_a_whole_character_is_not_held_back_by_a_part_of_the_next():
    backend, numbers = byte_level()
    tokens = iter([numbers["🦙🦙".encode()[:5]], numbers[b"a"]])
    assert next(wrapped(backend).stream(tokens)) == "🦙"
    assert list(tokens) == [numbers[b"a"]]


class Counting:
    """A backend that notes how many characters it has tokenised."""

    def __init__(self, backend):
        self.backend, self.characters = backend, 0

    def encode(self, text, **options):
        self.characters += len(text)
        return self.backend.encode(text, **options)

    def __getattr__(self, name):
        return getattr(self.backend, name)


@pytest.mark.parametrize("unit", ["the cat ", "x", " ", "\n", "🦙", "<|end|>"])
@pytest.mark.parametrize("make", [tiny.tokenizer, lambda: byte_fallback()[0]])
def test_a_long_prompt_is_refused_from_its_start(make, unit):
    tokenizer, text = wrapped(backend := Counting(make())), unit * 500_000
    with pytest.raises(ValueError, match="far exceeds the model's context length of 48"):
        tokenizer.encode(text, context=CONTEXT)
    with pytest.raises(ValueError, match="far exceeds the model's context length of 48"):
        tokenizer.encode_chat([{"role": "user", "content": text}], context=CONTEXT)
    assert backend.characters < 20_000


def with_token(token):
    backend = tiny.tokenizer()
    backend.add_tokens([token])
    return backend


def with_normalizer(normalizer):
    backend = tiny.tokenizer()
    backend.normalizer = normalizer
    return backend


def fusing_unknowns():
    return tokenizers.Tokenizer(tokenizers.models.BPE({"?": 0}, [], unk_token="?", fuse_unk=True))


def doubling():
    tokens = ["=" * 2**power for power in range(11)]
    merges = [(token, token) for token in tokens[:-1]]
    return tokenizers.Tokenizer(tokenizers.models.BPE(numbered(tokens), merges))


@pytest.mark.parametrize(
    ("make", "text"),
    [
        (tiny.tokenizer, " the" * CONTEXT),
        (doubling, "=" * 1024 * CONTEXT),
        (lambda: with_token("🦙" * 700), "🦙" * 700 * CONTEXT),
        (lambda: with_token(AddedToken("<m>", lstrip=True)), "a" + " " * 9999 + "<m>"),
        (lambda: with_token(AddedToken("<m>", rstrip=True)), "<m>" + " " * 9999 + "a"),
        (lambda: with_normalizer(normalizers.Strip()), " " * 9999 + "a" + " " * 9999),
        (lambda: with_normalizer(normalizers.StripAccents()), "a" + "\u0301" * 9999),
        (fusing_unknowns, "x" * 9999),
    ],
    ids=["full", "merges", "long token", "lstrip", "rstrip", "strip", "dropped", "unknown"],
)
def test_a_prompt_that_fits_is_accepted_however_many_characters_it_has(make, text):
    want = make().encode(text).ids
    assert len(want) <= CONTEXT
    assert wrapped(make()).encode(text, context=CONTEXT) == want


def test_without_a_context_any_text_is_tokenised():
    assert len(wrapped(tiny.tokenizer()).encode("x" * 9999)) == 9999
