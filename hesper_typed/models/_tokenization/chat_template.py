"""Renders chat templates. They are downloaded code, so they run in Jinja's sandbox."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NoReturn

from jinja2 import TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment


@dataclass(frozen=True)
class ChatTemplate:
    """A template, with the helpers and settings that transformers gives one."""

    source: str
    special_tokens: Mapping[str, str]
    """Such as `bos_token`, by name."""
    for_tools: str = ""
    """A source to use instead when there are tools."""

    def render(self, messages: Sequence[Mapping[str, object]], /, **variables: object) -> str:
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        environment.filters["tojson"] = _to_json
        source = (
            self.for_tools if self.for_tools and variables.get("tools") is not None else self.source
        )
        # `generation` only marks the text to train on.
        source = re.sub(r"(\{%[-+]?\s*(end)?)generation(?=\s*[-+]?%\})", r"\1with", source)
        defaults = {
            "tools": None,
            "documents": None,
            "add_generation_prompt": True,
            "raise_exception": _raise,
            "strftime_now": datetime.now().strftime,
        }
        try:
            template = environment.from_string(source)
            return template.render(
                {**self.special_tokens, **defaults, **variables}, messages=messages
            )
        except Exception as error:  # A template is a program, and can fail in any way.
            raise ValueError(f"the model's chat template failed: {error}") from None


def _raise(message: str) -> NoReturn:
    raise TemplateError(message)


def _to_json(
    value: object,
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    """Jinja's own filter escapes for HTML."""
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )
