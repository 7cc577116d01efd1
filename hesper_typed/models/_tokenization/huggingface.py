"""Reads the tokenizer that transformers saves beside a model."""

from pathlib import Path
from typing import Final

import tokenizers

from hesper_typed.models._core.config import Options, read_json, read_text
from hesper_typed.models._tokenization.bpe import byte_level, library_errors
from hesper_typed.models._tokenization.chat_template import ChatTemplate
from hesper_typed.models._tokenization.tokenizer import Tokenizer

_TEMPLATE_FILES: Final = {
    "default": "chat_template.jinja",
    "tool_use": "additional_chat_templates/tool_use.jinja",
}


def read_tokenizer(folder: Path, name: str) -> Tokenizer:
    backend = _backend(folder, name)
    backend.no_truncation()
    backend.no_padding()
    settings = _optional(folder / "special_tokens_map.json") | _optional(
        folder / "tokenizer_config.json"
    )
    special = {key: text for key, value in settings.items() if (text := _token_text(key, value))}
    starts = [backend.token_to_id(special.get("bos_token", ""))]
    stops = [backend.token_to_id(special.get("eos_token", ""))]
    config, generation = (
        Options(_optional(folder / file), f"{name}/{file}")
        for file in ("config.json", "generation_config.json")
    )
    text_config = config.section("text_config") if "text_config" in config else config
    for options in (config, text_config, generation):
        starts += options.sizes("bos_token_id")
        stops += options.sizes("eos_token_id")
    source, for_tools = (
        _template_source(folder, settings.get("chat_template"), name) for name in _TEMPLATE_FILES
    )
    return Tokenizer(
        backend,
        vocab=text_config.size("vocab_size", 1),
        start_token=next((token for token in starts if token is not None), None),
        stop_tokens=[token for token in stops if token is not None],
        template=ChatTemplate(source, special, for_tools) if source else None,
    )


def _backend(folder: Path, name: str) -> tokenizers.Tokenizer:
    if (folder / "tokenizer.json").is_file():
        description = read_text(folder / "tokenizer.json")
        with library_errors(f"{name}/tokenizer.json"):
            return tokenizers.Tokenizer.from_str(description)
    if not ((folder / "vocab.json").is_file() and (folder / "merges.txt").is_file()):
        raise FileNotFoundError(f"{name} has no tokenizer.json")
    if _optional(folder / "config.json").get("model_type") != "gpt2":
        # The two files do not say how to split text into words.
        raise FileNotFoundError(f"{name} has no tokenizer.json, and vocab.json serves only GPT-2")
    vocabulary = Options.from_file(folder / "vocab.json")
    numbers = {token: vocabulary.size(token, least=0) for token in vocabulary.names()}
    lines = read_text(folder / "merges.txt").split("\n")
    merges = [line for line in lines if line and not line.startswith("#version")]
    with library_errors(f"{name}/merges.txt"):
        backend = byte_level(numbers, merges, "gpt-2")
    backend.add_special_tokens([token for token in ["<|endoftext|>"] if token in numbers])
    return backend


def _optional(path: Path) -> dict[str, object]:
    return read_json(path) if path.is_file() else {}


def _token_text(key: str, value: object) -> str | None:
    text = value.get("content") if isinstance(value, dict) else value
    return text if key.endswith("_token") and isinstance(text, str) else None


def _template_source(folder: Path, setting: object, name: str) -> str:
    """The template of that name, from its own file or else from the settings. Empty if none."""
    if (path := folder / _TEMPLATE_FILES[name]).is_file():
        return read_text(path)
    entries = setting if isinstance(setting, list) else [{"name": "default", "template": setting}]
    named = (each for each in entries if isinstance(each, dict) and each.get("name") == name)
    source = next(named, {}).get("template")
    return source if isinstance(source, str) else ""
