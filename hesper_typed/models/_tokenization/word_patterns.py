"""Pre-tokenisers: how text is split into words before BPE, by GGUF's `tokenizer.ggml.pre`.

A GGUF file holds only that name. The tests compare each with llama.cpp.
"""

from typing import Final

_CONTRACTION: Final = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD: Final = r"[^\r\n\p{L}\p{N}]?"
_SYMBOLS: Final = r" ?[^\s\p{L}\p{N}]+"
_SPACES: Final = r"\s+(?!\S)|\s+"
_BLANKS: Final = rf"\s*[\r\n]+|{_SPACES}"
_UPPER: Final = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
_LOWER: Final = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_CASED_WORD: Final = rf"{_LEAD}({_UPPER}*{_LOWER}+|{_UPPER}+{_LOWER}*)"
_DIGIT: Final = r"\p{N}"
_THREE_DIGITS: Final = r"\p{N}{1,3}"
_HAN_AND_HANGUL: Final = r"[\x{0800}-\x{9fa5}\x{ac00}-\x{d7ff}]+"
_CLAUSE: Final = r" ?[^(\s|.,!?\x{2026}\x{3002}\x{ff0c}\x{3001}\x{0964}\x{06d4}\x{060c})]+"

_GPT2: Final = rf"'s|'t|'re|'ve|'m|'ll|'d| ?\p{{L}}+| ?\p{{N}}+|{_SYMBOLS}|{_SPACES}"


def _like_gpt4(digits: str, symbols: str = rf"{_SYMBOLS}[\r\n]*", letter: str = r"\p{L}") -> str:
    return f"{_CONTRACTION}|{_LEAD}{letter}+|{digits}|{symbols}|{_BLANKS}"


def _like_gpt4o(digits: str, suffix: str = f"{_CONTRACTION}?") -> str:
    return rf"{_CASED_WORD}{suffix}|{digits}|{_SYMBOLS}[\r\n/]*|{_BLANKS}"


_LLAMA3: Final = "llama-bpe llama3 llama-v3 falcon3 falcon-h1 pixtral midm-2.0 lfm2 jina-v5-nano"
_NAMES_AND_PATTERNS: Final = {
    "default": (r"[\p{P}\$\+<=>\^~\|]+", _GPT2, r"\p{N}+", "[0-9]{3}"),
    "falcon": (r"[\p{P}\$\+<=>\^~\|`]+", _GPT2, "[0-9]{3}"),
    "gpt-2 phi-2 mpt olmo jais trillion granite-docling gigachat a.x-4.0 mellum exaone4": (_GPT2,),
    "smollm starcoder refact command-r codeshell exaone minerva-7b": (_DIGIT, _GPT2),
    f"{_LLAMA3} smaug-bpe dbrx glm4 chatglm-bpe": (_like_gpt4(_THREE_DIGITS),),
    "qwen2 deepseek-r1-qwen megrez kormo f2llmv2 stablelm2 hunyuan solar-open grok-2": (
        _like_gpt4(_DIGIT),
    ),
    "qwen35": (_like_gpt4(_DIGIT, r" ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*", r"[\p{L}\p{M}]"),),
    "seed-coder": (_like_gpt4(_DIGIT, _SYMBOLS),),
    "minicpm5": (_THREE_DIGITS, _like_gpt4(r"\p{N}+")),
    "tekken": (_like_gpt4o(_DIGIT, suffix=""),),
    "gpt-4o llama4 kanana2 minimax-m2": (_like_gpt4o(_THREE_DIGITS),),
    "bloom poro-chat gpt3-finnish": (_CLAUSE,),
    "viking": (_CLAUSE, _DIGIT),
    "deepseek-coder": (r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", _HAN_AND_HANGUL, _DIGIT),
    "deepseek-llm": (
        r"[\r\n]",
        r"\s?[\p{Lu}\p{Ll}\p{Lt}]+",
        r"\s?[!-/:-~\x{ff01}-\x{ff0f}\x{ff1a}-\x{ff5e}\x{2018}-\x{201f}\x{3000}-\x{3002}]+",
        r"\s+\z",
        _HAN_AND_HANGUL,
        r"\p{N}+",
    ),
    "deepseek-v3 hunyuan-dense joyai-llm": (
        _THREE_DIGITS,
        r"[\x{4e00}-\x{9fa5}\x{3040}-\x{30ff}]+",
        r"[!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*"
        f"|{_BLANKS}",
    ),
}

WORD_PATTERNS: Final[dict[str, tuple[str, ...]]] = {
    name: patterns for names, patterns in _NAMES_AND_PATTERNS.items() for name in names.split()
}
"""The patterns that split a text, applied in turn."""

ADD_START_TOKEN: Final = (*_LLAMA3.split(), "tekken")
"""Those that add the start token unless the file says otherwise."""

KEEP_WHOLE_WORDS: Final = (*ADD_START_TOKEN, "minicpm5")
"""Those that skip merging for a word that is in the vocabulary, as tiktoken does."""
