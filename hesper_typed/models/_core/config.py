"""A typed reader of a model's configuration, which rejects the options that were never read."""

import json
import re
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Final, Self, TypeVar

T = TypeVar("T")

_LARGEST_SIZE: Final = 2**31 - 1
_LARGEST_FLOAT32: Final = 3.4e38
_MOST_LAYERS: Final = 1024


class Options:
    """Configuration values by name. `finish` rejects the unread ones. A null counts as absent."""

    def __init__(self, values: Mapping[str, object], source: str, prefix: str = "") -> None:
        self._values = {name: value for name, value in values.items() if value is not None}
        self._given = set(values)
        self._unread = set(self._values)
        self._sections: list[Options] = []
        self.source = source
        self._prefix = prefix

    @classmethod
    def from_file(cls, path: Path, source: str | None = None) -> Self:
        return cls(read_json(path), source or str(path))

    def __contains__(self, name: str) -> bool:
        return name in self._values

    def names(self) -> list[str]:
        return list(self._values)

    def assume(self, **defaults: object) -> None:
        """Fills in defaults for options that are neither given nor null. The first default wins."""
        for name, value in defaults.items():
            if name not in self._given and value is not None:
                self._values.setdefault(name, value)

    def get(self, name: str) -> object:
        self._unread.discard(name)
        return self._values.get(name)

    def size(self, name: str, default: int | None = None, *, least: int = 1) -> int:
        return self._read(name, default, _size(least), f"a whole number of at least {least}")

    def layer_count(self, name: str, default: int | None = None) -> int:
        if (count := self.size(name, default)) > _MOST_LAYERS:
            raise self.error(name, f"is {count}, and at most {_MOST_LAYERS} are supported")
        return count

    def number(self, name: str, default: float | None = None) -> float:
        return self._read(name, default, _number, "a positive number")

    def flag(self, name: str, default: bool) -> bool:
        return self._read(name, default, _flag, "true or false")

    def text(self, name: str, default: str | None = None) -> str:
        return self._read(name, default, _text, "a string")

    def choice(self, name: str, choices: Collection[str], default: str | None = None) -> str:
        if (value := self.text(name, default)) not in choices:
            raise self._unsupported(name, value, f"these are: {', '.join(choices)}")
        return value

    def sizes(self, name: str) -> list[int]:
        """A list of whole numbers, or one of them. Absent, it is empty."""
        return self._read(name, [], _each(_size(0)), "whole numbers")

    def numbers(self, name: str, count: int) -> list[float]:
        return self._counted(name, count, self._read(name, None, _each(_number), "above 0"))

    def reals(self, name: str, count: int) -> list[float]:
        return self._counted(name, count, self._read(name, None, _each(_real), "numbers"))

    def flags(self, name: str, count: int) -> list[bool]:
        return self._counted(name, count, self._read(name, None, _each(_flag), "true or false"))

    def texts(self, name: str, count: int | None = None) -> list[str]:
        return self._counted(name, count, self._read(name, None, _each(_text), "strings"))

    def section(self, name: str) -> "Options":
        """A nested object, which is empty if it is absent."""
        values = self._values.get(name, {})
        if not isinstance(values, dict):
            raise self.error(name, f"must be an object, not {_show(values)}")
        self._unread.discard(name)
        self._sections.append(Options(values, self.source, f"{self._prefix}{name}."))
        return self._sections[-1]

    def require(self, name: str, *supported: object) -> None:
        """Refuses the option unless it is absent or has a value that is implemented."""
        if (value := self.get(name)) is not None and value not in supported:
            raise self._unsupported(name, value, f"use {' or '.join(map(_show, supported))}")

    def ignore(self, pattern: str) -> None:
        """Marks the options that match as read, for those that do not change the output."""
        self._unread = {name for name in self._unread if not re.fullmatch(pattern, name)}

    def finish(self, harmless: str, ignored: Collection[str]) -> None:
        """Refuses any unread option, here or in a section, but the harmless and the ignored."""
        self.ignore(harmless)
        for name in sorted(self._unread):
            if (path := self._prefix + name) not in ignored:
                fix = f"--ignore-option {path} or ignore_options=[{path!r}]"
                hint = f"if it does not affect the model, pass {fix}"
                raise self._unsupported(name, self._values[name], hint)
        for section in self._sections:
            section.finish(harmless, ignored)

    def error(self, name: str, problem: str) -> ValueError:
        return ValueError(f"{self.source}: {_show(self._prefix + name)} {problem}")

    def _unsupported(self, name: str, value: object, hint: str) -> ValueError:
        return self.error(name, f"is {_show(value)}, which is not supported; {hint}")

    def _read(
        self, name: str, default: T | None, parse: Callable[[object], T | None], wanted: str
    ) -> T:
        if (value := self.get(name)) is None:
            if default is None:
                raise self.error(name, "is missing")
            return default
        if (parsed := parse(value)) is None:
            raise self.error(name, f"must be {wanted}, not {_show(value)}")
        return parsed

    def _counted(self, name: str, count: int | None, items: list[T]) -> list[T]:
        if count is not None and len(items) != count:
            raise self.error(name, f"must have {count} items, not {len(items)}")
        return items


def read_json(path: Path) -> dict[str, object]:
    """The object in a JSON file, which is decoded as by `decode_text`."""
    try:
        values = json.loads(read_text(path))
    except (json.JSONDecodeError, RecursionError) as error:
        raise ValueError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(values, dict):
        raise ValueError(f"{path} must hold a JSON object")
    return values


def read_text(path: Path) -> str:
    text = decode_text(path.read_bytes(), str(path))
    if text.startswith("version https://git-lfs"):
        raise ValueError(f"{path} is a Git LFS pointer, not the file; run `git lfs pull`")
    return text


def decode_text(data: bytes, source: str) -> str:
    """Decodes UTF-8, or UTF-16 with a byte-order mark. Drops the mark and normalises line ends."""
    encoding = "utf-16" if data.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        raise ValueError(f"{source} is not UTF-8 text: byte {error.start} is invalid") from None
    if "\0" in text:  # UTF-16 without a byte-order mark can decode as UTF-8.
        raise ValueError(f"{source} is not UTF-8 text: it has zero bytes")
    return re.sub(r"\r\n?", "\n", text)


def _real(value: object) -> float | None:
    return value if isinstance(value, int | float) and not isinstance(value, bool) else None


def _size(least: int) -> Callable[[object], int | None]:
    def parse(value: object) -> int | None:
        if (real := _real(value)) is None or real % 1:
            return None
        return int(real) if least <= real <= _LARGEST_SIZE else None

    return parse


def _number(value: object) -> float | None:
    real = _real(value)
    return float(real) if real is not None and 0 < real <= _LARGEST_FLOAT32 else None


def _flag(value: object) -> bool | None:
    return value if isinstance(value, bool) else None


def _text(value: object) -> str | None:
    return value if isinstance(value, str) else None


def _each(parse: Callable[[object], T | None]) -> Callable[[object], list[T] | None]:
    def parse_all(value: object) -> list[T] | None:
        items = value if isinstance(value, list) else [value]
        parsed = [item for item in map(parse, items) if item is not None]
        return parsed if len(parsed) == len(items) else None

    return parse_all


def _show(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False, default=str)
    return text if len(text) <= 60 else text[:57] + "..."
