"""Random calls of every operation that moves or combines elements, with NumPy's answers.

A call's tensors are NumPy arrays. About one call in eight has a wrong size or axis.
"""

import operator
import random
from dataclasses import dataclass, field

import numpy as np

import hesper_typed.tensor as ht


@dataclass
class Call:
    name: str
    arguments: tuple
    keywords: dict = field(default_factory=dict)

    def on_tensors(self):
        arguments, keywords = _as_tensors(self.arguments), self.keywords
        owner, _, member = self.name.rpartition(".")
        if member == "__setitem__":
            operator.setitem(*arguments)
            return arguments[0]
        if not owner:
            return getattr(ht, member)(*arguments, **keywords)
        found = getattr(arguments[0], member)
        return found(*arguments[1:], **keywords) if callable(found) else found

    def on_arrays(self):
        member = self.name.rpartition(".")[2]
        reference = REFERENCES.get(self.name) or REFERENCES.get(member) or getattr(np, member)
        return reference(*self.arguments, **self.keywords)


def _as_tensors(value):
    if isinstance(value, tuple | list):
        return type(value)(map(_as_tensors, value))
    return ht.asarray(value) if isinstance(value, np.ndarray) else value


class Draw(random.Random):
    """Draws arguments. The values are small whole numbers, so that every sum is exact."""

    def __init__(self, seed, sizes=(0, 1, 1, 2, 2, 3, 3, 4, 5, 6), slips=0.06):
        super().__init__(seed)
        self.sizes, self.slips = sizes, slips

    def slip(self):
        return self.random() < self.slips

    def size(self):
        return self.choice(self.sizes)

    def shape(self, most=4):
        return tuple(self.size() for _ in range(self.randint(0, most)))

    def near(self, shape):
        return tuple(self.size() if self.slip() else size for size in shape)

    def stretching_to(self, shape):
        tail = shape[self.randint(0, len(shape)) :]
        return self.near(tuple(1 if self.random() < 0.25 else size for size in tail))

    def array(self, shape, dtype="float32", low=-4, high=5):
        generator = np.random.default_rng(self.getrandbits(32))
        return np.asarray(generator.integers(low, high, shape)).astype(dtype)

    def like(self, x, shape):
        return self.array(shape, x.dtype)

    def mask(self, shape):
        return self.array(shape, "bool", 0, 2)

    def indices(self, shape, size):
        return self.array(shape, "int32", -size, max(size, 1))

    def axis(self, rank):
        return self.choice([rank, -rank - 1]) if self.slip() else self.randint(-rank, rank - 1)

    def axes(self, rank, count=None):
        chosen = self.sample(range(rank), self.randint(0, rank) if count is None else count)
        return tuple(self.axis(rank) if self.slip() else a - rank * self.flag() for a in chosen)

    def any_axes(self, rank):
        return self.choice([None, self.axis(rank), self.axes(rank)])

    def flag(self):
        return self.random() < 0.5

    def slice(self, size):
        start, stop = (self.choice([None, self.randint(-size - 1, size + 1)]) for _ in range(2))
        return slice(start, stop, self.choice([None, None, None, 1, 2, 3, -1, -2]))

    def index(self, shape):
        entries, picked, axis = [], self.shape(2), 0
        while axis < len(shape) and self.random() < 0.85:
            size, width = shape[axis], 1
            match self.choice("iissssttmn."):
                case "i":
                    entries.append(self.axis(max(size, 1)))
                case "s":
                    entries.append(self.slice(size))
                case "t":
                    entries.append(self.indices(self.stretching_to(picked), size))
                case "m":
                    width = self.randint(1, min(2, len(shape) - axis))
                    entries.append(self.mask(self.near(shape[axis : axis + width])))
                case "n":
                    entries.append(None)
                    width = 0
                case _ if not any(entry is ... for entry in entries):
                    entries.append(...)
                    width = self.randint(0, len(shape) - axis)
                case _:
                    width = 0
            axis += width
        return tuple(entries)


class SpecialDraw(Draw):
    """Mixes in NaN, infinities, negative zero and the extreme integers, and makes no slips."""

    def __init__(self, seed):
        super().__init__(seed, sizes=(1, 2, 3, 5), slips=0)

    def values(self, shape, dtype):
        x = self.array(shape, dtype)
        special = [np.nan, np.inf, -np.inf, -0.0] if x.dtype.kind == "f" else [-(2**31), 2**31 - 1]
        for at in range(x.size):
            if self.random() < 0.3:
                x.flat[at] = self.choice(special)
        return x

    def like(self, x, shape):
        return self.values(shape, x.dtype)


def _reshape(d, x):
    sizes = list(x.shape)
    at = d.randrange(x.ndim)
    if d.flag():
        sizes[at : at + 2] = [int(np.prod(sizes[at : at + 2]))]
    elif sizes[at] % 2 == 0:
        sizes[at : at + 1] = [sizes[at] // 2, 2]
    if d.flag():
        sizes[d.randrange(len(sizes))] = -1
    return d.near(sizes)


def _joined(d, x):
    axis = d.axis(x.ndim)
    shapes = (
        [d.size() if at == axis % x.ndim else size for at, size in enumerate(x.shape)]
        for _ in range(d.randint(0, 2))
    )
    return ([x, *(d.like(x, d.near(shape)) for shape in shapes)],), {"axis": axis}


def _write(d, x):
    index = d.index(x.shape)
    try:
        shape = x[index].shape
    except IndexError:
        shape = ()
    return (x, index, d.choice([7, d.like(x, d.stretching_to(shape))])), {}


def _take_along(d, x):
    axis = d.randrange(x.ndim)
    shape = [d.size() if at == axis else d.choice([1, n, n]) for at, n in enumerate(x.shape)]
    return (x, d.indices(d.near(shape), x.shape[axis])), {"axis": axis}


def _index_add(d, x):
    axis = d.randrange(x.ndim)
    indices = d.indices(d.shape(2), x.shape[axis])
    shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    return (x, indices, d.like(x, d.stretching_to(shape))), {"axis": axis}


def _combining(d, x):
    names = ["sum", "max", "min", *["mean"] * (x.dtype.kind == "f")]
    return {"reduce": d.choice(names), "include_self": d.flag()}


def _index_reduce(d, x):
    axis, picks = d.randrange(x.ndim), d.shape(2)
    stop = d.randint(axis + 1, x.ndim)
    indices = tuple(d.indices(d.stretching_to(picks), size) for size in x.shape[axis:stop])
    values = d.like(x, d.stretching_to((*x.shape[:axis], *picks, *x.shape[stop:])))
    return (x, indices, values), {"axis": axis, **_combining(d, x)}


def _scatter_reduce(d, x):
    (_, indices), how = _take_along(d, x)
    return (x, indices, d.like(x, d.stretching_to(indices.shape))), how | _combining(d, x)


def _matmul(d, x):
    batch = d.stretching_to(x.shape[:-2]) if x.ndim > 2 else d.shape(1)
    shape = d.choice([x.shape[-1:], (*batch, x.shape[-1], d.size())])
    return (x, d.like(x, d.near(shape))), {}


def _einsum(d, x):
    sizes = {"x": d.size(), "y": d.size()} | dict(zip("abcdefghijkl", x.shape, strict=False))
    terms = ["abcdefghijkl"[: x.ndim]]
    terms += ["".join(d.choices(list(sizes), k=d.randint(0, 3))) for _ in range(d.randint(0, 2))]
    others = [d.like(x, d.near([sizes[label] for label in term])) for term in terms[1:]]
    hidden = d.choice(["", "a", "ab"])
    has_ellipsis = hidden and terms[0].startswith(hidden)
    if has_ellipsis:
        terms = [term.replace(hidden, "...", 1) for term in terms]
    used = sorted(set("".join(terms)) - {"."})
    output = "..." * bool(has_ellipsis) + "".join(d.sample(used, d.randint(0, len(used))))
    return (",".join(terms) + d.choice(["", f"->{output}", f" -> {output}"]), x, *others), {}


def _rearrange(d, x):
    before, sizes = list("abcdefghijkl"[: x.ndim]), {}
    names = list(before)
    if d.flag():
        before[-1], sizes = f"({before[-1]} z)", {"z": d.choice([1, 2, 2, 3])}
        names.append("z")
    if d.flag() and x.ndim > 2:
        before[:2] = names[:2] = ["..."]
    d.shuffle(names)
    at = d.randrange(len(names))
    names[at : at + 2] = [f"({' '.join(names[at : at + 2])})", *["1"] * d.flag()]
    return (x, f"{' '.join(before)} -> {' '.join(names)}"), sizes


def _tensordot(d, x):
    axes = d.sample(range(x.ndim), d.randint(0, min(2, x.ndim)))
    other = d.like(x, d.near((d.size(), *(x.shape[axis] for axis in axes))))
    return (x, other), {"axes": (tuple(axes), tuple(range(1, len(axes) + 1)))}


def _pair(d, x):
    return (x, d.choice([2, d.like(x, d.stretching_to(x.shape))])), {}


def _reduction(d, x):
    return (x,), {"axis": d.any_axes(x.ndim), "keepdims": d.flag()}


def _along_one_or_all(d, x):
    return (x,), {"axis": d.choice([None, d.axis(x.ndim)])}


def _repeat(d, x):
    axis = d.choice([None, d.axis(x.ndim)])
    size = x.size if axis is None else x.shape[axis % x.ndim]
    each = [d.randint(0, 2) for _ in range(d.choice([1, size + d.slip()]) or 1)]
    return (x, d.choice([d.randint(0, 2), each])), {"axis": axis}


def _widths(d, rank):
    pairs = tuple((d.randint(0, 2), d.randint(0, 2)) for _ in range(rank + d.slip()))
    return d.choice([pairs, pairs, pairs[0], 1])


def _moves(d, x):
    count = d.randint(1, x.ndim)
    return (x, d.axes(x.ndim, count), d.axes(x.ndim, count)), {}


# Each takes a `Draw` and an array with at least one axis, and gives arguments and keywords.
ARGUMENTS = {
    **dict.fromkeys(["add", "maximum", "less", "Tensor.__sub__", "Tensor.__rmul__"], _pair),
    **dict.fromkeys(["sum", "Tensor.prod", "max", "Tensor.min", "any", "Tensor.all"], _reduction),
    **dict.fromkeys(["count_nonzero", "Tensor.mean", "var", "std", "logsumexp"], _reduction),
    **dict.fromkeys(["argmax", "Tensor.argmin", "cumsum"], _along_one_or_all),
    "cumprod": lambda d, x: _along_one_or_all(d, np.sign(x)),
    **dict.fromkeys(["Tensor.T", "Tensor.mT", "nonzero", "zeros_like"], lambda d, x: ((x,), {})),
    "unique_values": lambda d, x: ((x,), {}),
    "where": lambda d, x: ((d.mask(d.stretching_to(x.shape)), *_pair(d, x)[0]), {}),
    "clip": lambda d, x: ((*_pair(d, x)[0], d.choice([None, 3])), {}),
    "reshape": lambda d, x: ((x, _reshape(d, x)), {}),
    "Tensor.reshape": lambda d, x: ((x, *_reshape(d, x)), {}),
    "Tensor.flatten": lambda d, x: ((x, d.axis(x.ndim), d.choice([-1, d.axis(x.ndim)])), {}),
    "permute_dims": lambda d, x: ((x, d.axes(x.ndim, x.ndim)), {}),
    "Tensor.transpose": lambda d, x: ((x, *d.choice([(), d.axes(x.ndim, x.ndim)])), {}),
    "Tensor.swapaxes": lambda d, x: ((x, d.axis(x.ndim), d.axis(x.ndim)), {}),
    "moveaxis": _moves,
    "expand_dims": lambda d, x: ((x, d.choice([d.axis(x.ndim + 1), d.axes(x.ndim + 2, 2)])), {}),
    "squeeze": lambda d, x: ((x, d.any_axes(x.ndim)), {}),
    "broadcast_to": lambda d, x: ((x, d.near((*d.shape(1), *x.shape))), {}),
    "broadcast_arrays": lambda d, x: ((x, d.like(x, d.stretching_to(x.shape))), {}),
    "concat": _joined,
    "stack": lambda d, x: (([x, d.like(x, d.near(x.shape))],), {"axis": d.axis(x.ndim + 1)}),
    "unstack": lambda d, x: ((x,), {"axis": d.axis(x.ndim)}),
    "split": lambda d, x: ((x, d.choice([1, 2, 2, [1], [1, -1]])), {"axis": d.axis(x.ndim)}),
    "repeat": _repeat,
    "tile": lambda d, x: ((x, tuple(d.randint(1, 2) for _ in range(d.randint(1, 3)))), {}),
    "pad": lambda d, x: (
        (x, _widths(d, x.ndim)),
        {"mode": d.choice(["constant", "constant", "edge", "reflect", "wrap"])},
    ),
    "roll": lambda d, x: ((x, d.randint(-7, 7)), {"axis": d.any_axes(x.ndim)}),
    "flip": lambda d, x: ((x,), {"axis": d.any_axes(x.ndim)}),
    "diff": lambda d, x: ((x,), {"n": d.randint(1, 2), "axis": d.axis(x.ndim)}),
    "tril": lambda d, x: ((x[None],), {"k": d.randint(-3, 3)}),
    "triu": lambda d, x: ((x[None],), {"k": d.randint(-3, 3)}),
    "meshgrid": lambda d, x: (
        tuple(d.like(x, (d.size(),)) for _ in range(d.randint(1, 3))),
        {"indexing": d.choice(["xy", "ij"])},
    ),
    "Tensor.__getitem__": lambda d, x: ((x, d.index(x.shape)), {}),
    "Tensor.__setitem__": _write,
    "take": lambda d, x: ((x, d.indices(d.shape(2), min(x.shape))), _along_one_or_all(d, x)[1]),
    "take_along_axis": _take_along,
    "index_add": _index_add,
    "index_reduce": _index_reduce,
    "scatter_reduce": _scatter_reduce,
    "cumulative_sum": lambda d, x: ((x,), {"axis": d.axis(x.ndim), "include_initial": d.flag()}),
    "sort": lambda d, x: ((x,), {"axis": d.axis(x.ndim)}),
    "argsort": lambda d, x: ((x,), {"axis": d.axis(x.ndim), "stable": True}),
    "topk": lambda d, x: ((x, d.randint(0, 2)), {"axis": d.axis(x.ndim)}),
    "searchsorted": lambda d, x: (
        (np.sort(d.like(x, (d.size(),))), x),
        {"side": d.choice(["left", "right"])},
    ),
    "isin": lambda d, x: ((x, d.like(x, d.shape(2))), {"invert": d.flag()}),
    "matmul": _matmul,
    "outer": lambda d, x: ((x, d.like(x, (d.size(),))), {}),
    "vecdot": lambda d, x: ((x, d.like(x, d.near(x.shape))), {"axis": d.axis(x.ndim)}),
    "tensordot": _tensordot,
    "einsum": _einsum,
    "rearrange": _rearrange,
}


def draw_call(draw, name, x):
    return Call(name, *ARGUMENTS[name](draw, x))


def _require(condition):
    if not condition:
        raise ValueError


def _flatten(x, start, end):
    first, last = range(x.ndim)[start], range(x.ndim)[end]
    _require(first <= last)
    merged = int(np.prod(x.shape[first : last + 1]))
    return x.reshape(*x.shape[:first], merged, *x.shape[last + 1 :])


def _setitem(x, index, value):
    result = x.copy()
    result[index] = value
    return result


def _added_at(x, indices, values, axis):
    result = x.copy()
    values = np.broadcast_to(values, (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))
    np.add.at(result, (*[slice(None)] * axis, indices), values)
    return result


def _reduced_at(x, indices, values, axis, **how):
    places = np.arange(x.size).reshape(x.shape)[(*[slice(None)] * axis, *indices)]
    return _reduced_into(x, places, values, **how)


def _reduced_along(x, indices, values, axis, **how):
    _require(indices.ndim == x.ndim)
    np.broadcast_to(0 * indices.sum(axis, keepdims=True), x.shape)
    places = np.take_along_axis(np.arange(x.size).reshape(x.shape), indices, axis)
    return _reduced_into(x, places, values, **how)


def _reduced_into(x, places, values, reduce, include_self):
    result, values = x.flatten(), np.broadcast_to(values, places.shape)
    for place in np.unique(places):
        group = np.append(values[places == place], result[place : place + include_self])
        result[place] = getattr(np, reduce)(group).astype(x.dtype)
    return result.reshape(x.shape)


def _topk(x, k, axis):
    _require(k <= x.shape[axis])
    # NaN is the largest, and equal values keep their order.
    descending = np.lexsort((-x.astype(np.float64), ~np.isnan(x)), axis)
    order = np.take(descending, np.arange(k), axis)
    return np.take_along_axis(x, order, axis), order


def _rearranged(x, pattern, z=None):
    """Handles the patterns that `_rearrange` draws, by way of `np.einsum`."""
    before, after = pattern.split(" -> ")
    if z is not None:
        _require(x.shape[-1] % z == 0)
        x = x.reshape(*x.shape[:-1], x.shape[-1] // z, z)
    after = after.replace("...", "a b")
    letters = [filter(str.isalpha, side) for side in (before.replace("...", "a b"), after)]
    moved = np.einsum("->".join(map("".join, letters)), x)
    start, end = (len(after.partition(bracket)[0].replace("(", "").split()) for bracket in "()")
    merged = _flatten(moved, start, end - 1)
    return np.expand_dims(merged, start + 1) if "1" in after else merged


def _matrix_transposed(x):
    _require(x.ndim == 2)
    return x.T


REFERENCES = {
    "Tensor.T": _matrix_transposed,
    "Tensor.reshape": lambda x, *shape: x.reshape(shape),
    "Tensor.transpose": lambda x, *axes: x.transpose(*axes),
    "mT": np.matrix_transpose,
    "__sub__": operator.sub,
    "__rmul__": operator.mul,
    "__getitem__": operator.getitem,
    "__setitem__": _setitem,
    "flatten": _flatten,
    # NumPy 2.1 gives a Python int.
    "count_nonzero": lambda *x, **how: np.asarray(np.count_nonzero(*x, **how)),
    "logsumexp": lambda x, **how: np.log(np.sum(np.exp(x), **how)),
    "unique_values": lambda x: np.unique(x, equal_nan=False),
    "index_add": _added_at,
    "index_reduce": _reduced_at,
    "scatter_reduce": _reduced_along,
    "topk": _topk,
    "rearrange": _rearranged,
}
