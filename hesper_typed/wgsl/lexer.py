"""The WGSL lexer. It accepts any text, and leaves stray characters for the parser to refuse."""

import re
from itertools import accumulate
from typing import Final, NamedTuple

TEMPLATE_START: Final = "<template"
"""Stands for a `<` that opens a template list, as in `array<f32>`."""
TEMPLATE_END: Final = "template>"
END: Final = ""
"""The last token of every source."""

_LINE_BREAKS: Final = "\n\v\f\r\x85\u2028\u2029"
_UNICODE_BLANKS: Final = dict.fromkeys(map(ord, "\x85\u200e\u200f\u2028\u2029"), " ")
_COMMENT_START: Final = re.compile(rf"//[^{_LINE_BREAKS}]*|/\*")
_COMMENT_BRACKET: Final = re.compile(r"/\*|\*/")
# The suffixes `li`, `lu` and `lf`, for 64 bits, are naga's.
_TOKEN: Final = re.compile(
    r"""(
        [^\0-@\[-^`{-\x7f] [^\0-/:-@\[-^`{-\x7f]*  # Letters, digits, `_` and all beyond ASCII.
      | [(),;:{}\[\]@]
      | 0[xX] (?: [0-9a-fA-F]+ \.? [0-9a-fA-F]* | \. [0-9a-fA-F]+ ) [pP][+-]?[0-9]+ (?:l?f|h)?
      | 0[xX] (?: [0-9a-fA-F]+ \. [0-9a-fA-F]* | \. [0-9a-fA-F]+ | [0-9a-fA-F]+ (?:l?[iu])? )
      | (?: [0-9]+ \. [0-9]* | \. [0-9]+ ) (?:[eE][+-]?[0-9]+)? (?:l?f|h)?
      | [0-9]+ [eE][+-]?[0-9]+ (?:l?f|h)?
      | (?: 0 | [1-9][0-9]* ) (?:l?[iuf]|h)?
      | <<=? | >>=? | -> | \+\+ | -- | && | \|\| | [-+*/%&|^<>=!]=
      | [^ \t-\r]
    )""",
    re.VERBOSE,
)


class Tokens(NamedTuple):
    """Each token's text and its offsets in the source. Parallel lists are much faster to build."""

    texts: list[str]
    starts: list[int]
    ends: list[int]


def tokenize(source: str) -> Tokens:
    """Splits `source`, skipping comments. Angle brackets of template lists are marked as such."""
    code = _blank_comments(source)
    pieces = _TOKEN.split(code if code.isascii() else code.translate(_UNICODE_BLANKS))
    pieces.append(END)
    offsets = list(accumulate(map(len, pieces)))
    tokens = Tokens(pieces[1::2], offsets[::2], offsets[1::2])
    _discover_template_lists(tokens)
    return tokens


def is_word(text: str) -> bool:
    """Whether a token is an identifier or a keyword."""
    if text.isidentifier():
        return True
    # The compiler may know a later Unicode than Python, to which a new letter is unprintable.
    known = "".join(x if x.isprintable() or x.isascii() or x.isspace() else "a" for x in text)
    return known.isidentifier()


def _blank_comments(source: str) -> str:
    """Replaces comments by as many spaces. As in naga, the end of the text closes any comment."""
    pieces: list[str] = []
    position = 0
    while comment := _COMMENT_START.search(source, position):
        start, end = comment.span()
        depth = int(comment[0] == "/*")
        while depth and (bracket := _COMMENT_BRACKET.search(source, end)):
            depth += 1 if bracket[0] == "/*" else -1
            end = bracket.end()
        end = len(source) if depth else end
        pieces += source[position:start], " " * (end - start)
        position = end
    return "".join((*pieces, source[position:]))


def _discover_template_lists(tokens: Tokens) -> None:
    """WGSL's template list discovery, which tells `array<a, b>(c)` from two comparisons.

    A `<` after a word opens a list if a `>` follows within the same brackets and expression, with
    no `&&` or `||` between them.
    """
    texts, starts, ends = tokens
    candidates: list[tuple[int, int]] = []  # The index and bracket depth of each open `<`.
    at = depth = 0
    while True:
        try:
            at = at + 1 if candidates else texts.index("<", at + 1)
        except ValueError:
            return
        text = texts[at]
        if text == "<":
            if is_word(texts[at - 1]) and texts[at - 1] not in ("true", "false"):
                candidates.append((at, depth))
        elif text in (">", ">>", ">=", ">>="):
            if candidates[-1][1] == depth:
                texts[candidates.pop()[0]], texts[at] = TEMPLATE_START, TEMPLATE_END
                if text != ">":  # The rest is a token of its own.
                    texts.insert(at + 1, text[1:])
                    starts.insert(at + 1, starts[at] + 1)
                    ends.insert(at, starts[at] + 1)
        elif text in ("(", "["):
            depth += 1
        elif text in (")", "]", "&&", "||"):
            while candidates and candidates[-1][1] >= depth:
                candidates.pop()
            depth -= text in (")", "]")
        elif text in (";", "{", ":", "=", END):
            candidates.clear()
