"""The rules on symbolic sizes."""

import pytest

import hesper_typed.shapes.rules  # noqa: F401
from hesper_typed.shapes.errors import ShapeError
from hesper_typed.shapes.findings import COLLECTOR, Collector
from hesper_typed.shapes.pattern import parse
from hesper_typed.shapes.rule import RULES
from hesper_typed.shapes.shape import Shape
from hesper_typed.shapes.size import Size
from hesper_typed.shapes.slicing import slice_length
from hesper_typed.shapes.values import Slice, TensorType


def tensor(text):
    return TensorType(parse(text).shape)


def size(text):
    return parse(text).shape[0] if text else None


def findings(name, *arguments):
    collector = Collector(site=None)
    token = COLLECTOR.set(collector)
    try:
        RULES[name].apply(arguments, {})
    finally:
        COLLECTOR.reset(token)
    return [finding.code for finding in collector.findings]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("b t d", "b t heads d//heads"),
        ("b t d", "b*t -1"),
        ("b t 3*d", "b t 3 heads -1"),
        ("b t heads e", "b t e*heads"),
        ("b t heads*e", "b t e heads"),
        ("b t d", "b t//2 2*d"),
        ("b t d", "-1 64"),
        ("b t d", "-1 group size"),
        ("b c h w", "b groups c//groups*h*w"),
        ("b c h w", "b c//(r*r) r r h w"),
        ("b h w c", "b h//s s w//s s c"),
        ("b h//s w//s s s c", "-1 s*s c"),
        ("n s*s c", "n//(h*w//s//s) h//s w//s s s -1"),
        ("b heads past+t e", "b*heads past+t e"),
        ("b t+1 d", "b (t+1)//2 2 d"),
        ("b n-1 d", "b (n-1)//p p d"),
        ("b (n-1)//p p d", "b n-1 d"),
        ("b c (h-1)//2+1 w", "b*c h//2 w"),
        ("b t+pad d", "b (t+pad)//w w d"),
        ("b heads t e", "b kv heads//kv*t e"),
        ("*batch t d", "-1 d"),
        ("b 1 t", "1 b t 1"),
        ("b 6 4", "b 4 6"),
        ("b 6", "-1 2"),
        ("b 6", "-1 12"),
        ("b t 6 4", "b t 4 6"),
        ("b _ t e", "b t -1"),
        ("b heads t e", "b _ -1"),
    ],
)
def test_merging_and_splitting_neighbours_is_in_order(old, new):
    assert findings("reshape", tensor(old), parse(new).shape.axes) == []


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("b heads t e", "b t heads*e"),
        ("b heads t d//heads", "b t d"),
        ("b heads past+t e", "b past+t -1"),
        ("b t d", "b heads t d//heads"),
        ("b t d", "t b d"),
        ("b t 64", "b 4 t 16"),
        ("b c h w", "b h*w c"),
        ("b c h w", "-1 c"),
        ("b h w c", "b h//2 w//2 4*c"),
        ("b h//s s w//s s c", "-1 s*s c"),
        ("n 3", "3 n"),
        ("b 3 32 32", "-1 2352"),
        ("*batch t d", "*batch d t"),
    ],
)
def test_a_reshape_that_needs_a_transpose_is_found(old, new):
    assert findings("reshape", tensor(old), parse(new).shape.axes) == ["shape-order"]


@pytest.mark.parametrize(
    ("left", "right", "is_found"),
    [("n 1", "n", True), ("n 1", "1 n", False), ("n 1", "m", False), ("n n", "n", False)],
)
def test_outer_broadcasts(left, right, is_found):
    assert findings("subtract", tensor(left), tensor(right)) == ["shape-outer"] * is_found


@pytest.mark.parametrize(
    ("whole", "part", "length"),
    [
        ("n", "1:", "n-1"),
        ("n", "1:-1", "n-2"),
        ("n", "-k:", "k"),
        ("n", ":n+1", "n"),
        ("n", "n//2:", "n//2"),
        ("n", "1::2", "n//2"),
        ("n", "::s", "n//s"),
        ("n", "::-1", "n"),
        ("n", "-2::-1", "n-1"),
        ("1024", "a:a+t", "t"),
        ("1024", "-t:", "t"),
        ("_", ":t", "t"),
        ("s", "s-t:", "t"),
        ("s", "t-s:", "s-t"),
        ("n", "s-t:s", "t"),
        ("n", "i*d:(i+1)*d", "d"),
        ("n", "a-b:", "_"),
        ("_", ":3", "_"),
        ("100", ":100-t", "100-t"),
        ("100", "t:", "100-t"),
        ("100-t", ":-1", "99-t"),
        ("n", "1-k:", "k-1"),
        ("n", ":100-t", "_"),
        ("n", "2-k:n", "_"),
    ],
)
def test_slice_lengths(whole, part, length):
    found = slice_length(size(whole), Slice(*map(size, part.split(":"))))
    assert not found.is_known if length == "_" else found.matches(size(length))


def test_an_unknown_size_cancels_in_a_reshape():
    n, c = Size.fresh(), Size.named("c")
    x = TensorType(Shape([n, 2 * c]))
    assert RULES["reshape"].apply([x, (n, Size.of(2), c)], {}).shape.rank == 3
    with pytest.raises(ShapeError, match=r"2\*c elements are not 3\*c"):
        RULES["reshape"].apply([x, (n, Size.of(3), c)], {})


def test_a_window_at_an_unknown_place_keeps_its_length():
    start, t = Size.fresh(), Size.named("t")
    assert slice_length(Size.named("n"), Slice(start, start + t)) == t


@pytest.mark.parametrize(("old", "new"), [("b 6", "b 4 -1"), ("b t d", "b t d+1"), ("n 0", "-1 0")])
def test_impossible_reshapes(old, new):
    with pytest.raises(ShapeError, match="cannot reshape"):
        RULES["reshape"].apply([tensor(old), parse(new).shape.axes], {})
