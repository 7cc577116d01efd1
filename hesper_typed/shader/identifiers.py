"""Name mangling: turns Python's names into unique WGSL identifiers that are not reserved."""

import re
import unicodedata
from collections import Counter
from typing import Final

_KEYWORDS_AND_RESERVED: Final = """
alias break case const const_assert continue continuing default diagnostic discard else enable false
fn for if let loop override requires return struct switch true var while NULL Self abstract active
alignas alignof as asm asm_fragment async attribute auto await become binding_array cast catch class
co_await co_return co_yield coherent column_major common compile compile_fragment concept const_cast
consteval constexpr constinit crate debugger decltype delete demote demote_to_helper do dynamic_cast
enum explicit export extends extern external fallthrough filter final finally friend from fxgroup
get goto groupshared highp impl implements import inline instanceof interface layout lowp macro
macro_rules match mediump meta mod module move mut mutable namespace new nil noexcept noinline
nointerpolation non_coherent noncoherent noperspective null nullptr of operator package packoffset
partition pass patch pixelfragment precise precision premerge priv protected pub public readonly ref
regardless register reinterpret_cast require resource restrict self set shared sizeof smooth snorm
static static_assert static_cast std subroutine super target template this thread_local throw trait
try type typedef typeid typename typeof union unless unorm unsafe unsized use using varying virtual
volatile wgsl where with writeonly yield
"""

_PREDECLARED: Final = """
array atomic bool f16 f32 f64 i32 i64 u32 u64 ptr sampler function private workgroup uniform storage
read write read_write abs all any bitcast ceil clamp dot exp exp2 floor max min round select sqrt
trunc main parameters Parameters from_bits
"""

_TAKEN: Final = frozenset((_KEYWORDS_AND_RESERVED + _PREDECLARED).split())

# The rest of WGSL's functions and types, and the helpers in `numerics.wgsl`.
_MAY_BE_TAKEN: Final = re.compile(
    r"[a-z]+[A-Z]\w*|(un)?pack\d\w*|dot4\w*|vec\d[fhiu]?|mat\dx\d[fh]?|(np|texture|sampler)_\w*"
)


class Names:
    """The identifiers of one shader. No two are equal, whatever their scopes."""

    def __init__(self) -> None:
        self._used: set[str] = set()
        self._last_suffix: Counter[str] = Counter()

    def fresh(self, hint: str) -> str:
        candidate = stem = identifier(hint)
        while candidate in self._used:
            self._last_suffix[stem] += 1
            candidate = f"{stem.rstrip('_')}_{self._last_suffix[stem]}"
        self._used.add(candidate)
        return candidate


def identifier(text: str) -> str:
    """An ASCII identifier like `text`: `größe` is `grosse`, `θ` `theta`, `loop` `loop_`."""
    stem = "".join(map(_transliterate, unicodedata.normalize("NFKD", text))).strip("_")
    if not stem[:1].isalpha():
        stem = f"v{stem}"
    return f"{stem}_" if stem in _TAKEN or _MAY_BE_TAKEN.fullmatch(stem) else stem


def _transliterate(character: str) -> str:
    folded = character if character.isascii() else character.casefold()
    if folded.isascii():
        return folded if folded.isalnum() else "_"
    if unicodedata.combining(character):
        return ""
    greek = re.fullmatch(r"GREEK \w+ LETTER (\w+)", unicodedata.name(character, ""))
    return greek[1].lower() if greek else f"u{ord(character):x}"
