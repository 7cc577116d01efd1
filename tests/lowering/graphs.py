"""Seeded random graphs, and their values on the device and in NumPy."""

import math

import numpy as np

from hesper_typed import runtime
from hesper_typed.graph import build
from hesper_typed.graph.node import in_order
from hesper_typed.graph.primitives import Function, Reduction
from hesper_typed.runtime.reference import primitives
from hesper_typed.shapes.dtypes import FLOATING, DType


def expected(outputs):
    values = {}
    for node in in_order(outputs):
        if node.value is not None:
            values[node] = runtime.read(node)
        else:
            values[node] = primitives.compute(node, [values[x] for x in node.inputs])
    return [np.array(values[node]) for node in outputs]


def check(outputs, rtol=0.0, atol=0.0, **target):
    """Holds the device's values of `outputs`, lowered for this target, to NumPy's."""
    wanted = expected(outputs)
    _held = [node.holder_token for node in outputs]
    with runtime.overridden(**target):
        runtime.evaluate(outputs)
    for node, want in zip(outputs, wanted, strict=True):
        got = runtime.read(node)
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        if node.dtype in FLOATING:
            np.testing.assert_allclose(got, want, rtol=rtol, atol=atol)
        else:
            np.testing.assert_array_equal(got, want)


def array(values, dtype="float32"):
    return build.from_array(np.array(values, dtype))


def normal(*shape, seed=0, dtype="float32"):
    return array(np.random.default_rng(seed).standard_normal(shape), dtype)


def apply(name, *operands):
    """An elementwise function of nodes, which are broadcast, and of numbers."""
    nodes = [x for x in operands if not isinstance(x, int | float)]
    shape = np.broadcast_shapes(*(x.shape for x in nodes))
    return build.elementwise(
        Function(name),
        *(
            build.constant(x, shape, nodes[-1].dtype)
            if isinstance(x, int | float)
            else build.broadcast(x, shape)
            for x in operands
        ),
    )


def reduce(name, x, *axes):
    return build.reduce(x, Reduction(name), [axis % x.ndim for axis in axes or (-1,)])


def softmax(x, axis=-1):
    e = apply("exp", apply("subtract", x, reduce("max", x, axis)))
    return apply("divide", e, reduce("sum", e, axis))


def layer_norm(x, weight, bias):
    n = float(x.shape[-1])
    centred = apply("subtract", x, apply("divide", reduce("sum", x), n))
    variance = apply("divide", reduce("sum", apply("multiply", centred, centred)), n)
    normalised = apply("multiply", centred, apply("rsqrt", apply("add", variance, 1e-5)))
    return apply("add", apply("multiply", normalised, weight), bias)


class RandomGraph:
    """Its floats are small whole numbers or special values, so that no order of work rounds."""

    def __init__(self, seed, sizes=(1, 2, 3, 4, 4, 8, 12), steps=12, largest=2000):
        self.rng = np.random.default_rng(seed)
        self.sizes, self.largest = sizes, largest
        self.dtype = self.pick([DType.float32, DType.float32, DType.float16, DType.int32])
        self.has_specials = self.rng.random() < 0.3
        shape = tuple(self.pick(sizes) for _ in range(self.rng.integers(1, 4)))
        self.nodes = [self.leaf(shape)]
        makers = [getattr(self, name) for name in dir(self) if name.startswith("make_")]
        makers += [self.make_binary, self.make_normalised] * 2
        while len(self.nodes) <= steps:
            x = self.nodes[-1] if self.rng.random() < 0.7 else self.pick(self.nodes)
            made = self.pick(makers)(x)
            if 0 < made.size <= largest and 0 < made.ndim <= 5:
                self.nodes.append(made)

    def outputs(self, count=3):
        chosen = list(
            dict.fromkeys([self.nodes[-1], *(self.pick(self.nodes) for _ in range(count - 1))])
        )
        self.nodes.clear()
        return chosen

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def axis(self, x):
        return int(self.rng.integers(x.ndim))

    def leaf(self, shape):
        values = self.rng.integers(-2, 3, shape).astype(self.dtype.value)
        if self.has_specials:
            extremes = [np.nan, np.inf, -np.inf, -0.0, -(2**31), 2**31 - 1]
            specials = extremes[:4] if self.dtype in FLOATING else extremes[4:]
            chosen = self.rng.choice(specials, shape).astype(values.dtype)
            values = np.where(self.rng.random(shape) < 0.03, chosen, values)
        return build.from_array(np.asarray(values))

    def like(self, shape):
        """An earlier node of this size, or a new one that may be broadcast."""
        earlier = [x for x in self.nodes if x.size == math.prod(shape)]
        choice = self.rng.random()
        if earlier and choice < 0.5:
            return build.reshape(self.pick(earlier), shape)
        if choice < 0.65:
            return build.constant(int(self.rng.integers(-2, 3)), shape, self.dtype)
        return build.broadcast(self.leaf(tuple(self.pick([1, n, n]) for n in shape)), shape)

    def indices(self, size, shape):
        return build.check_index(array(self.rng.integers(-size, size, shape), "int32"), size)

    def window(self, x):
        starts, steps, shape = [], [], []
        for size in x.shape:
            step = self.pick([1, 1, 1, 1, 2, -1, -3])
            start = self.pick([0, 0, size // 2, int(self.rng.integers(size))])
            start = start if step > 0 else size - 1 - start
            most = len(range(start, size if step > 0 else -1, step))
            shape.append(self.pick([most, most, -(-most // 2)]))
            starts.append(start)
            steps.append(step)
        return tuple(starts), tuple(steps), tuple(shape)

    def make_binary(self, x):
        return apply(self.pick(["add", "subtract", "maximum", "minimum"]), x, self.like(x.shape))

    def make_product(self, x):
        return apply("multiply", x, self.leaf(x.shape[-1:]))

    def make_where(self, x):
        return apply("where", apply("less", x, self.like(x.shape)), x, self.like(x.shape))

    def make_mask(self, x):
        is_early = apply("less", build.iota(x.shape[-1]), x.shape[-1] // 2)
        return apply("add", x, build.cast(is_early, x.dtype))

    def make_noise(self, x):
        bits = build.random_bits(array([1, 2, 3, 4], "uint32"), x.shape)
        return apply("add", x, build.cast(apply("bitwise_and", bits, 3), x.dtype))

    def make_reshape(self, x):
        first = self.pick([n for n in range(1, x.size + 1) if x.size % n == 0])
        return build.reshape(x, self.pick([(first, x.size // first), (*x.shape[::-1], 1)]))

    def make_permute(self, x):
        return build.permute(x, tuple(int(axis) for axis in self.rng.permutation(x.ndim)))

    def make_broadcast(self, x):
        axis = self.axis(x)
        spread = build.reshape(x, build.replaced(x.shape, axis, x.shape[axis], 1))
        return build.broadcast(spread, build.replaced(spread.shape, axis + 1, self.pick([2, 4])))

    def make_slice(self, x):
        return build.strided_slice(x, *self.window(x))

    def make_write(self, x):
        starts, steps, shape = self.window(x)
        old = build.strided_slice(x, starts, steps, shape)
        values = self.like(shape) if self.rng.random() < 0.7 else apply("add", old, 1)
        return build.write_slice(x, starts, steps, values)

    def make_pad(self, x):
        return build.pad(x, [(self.pick([0, 0, 1, 4]), self.pick([0, 0, 4])) for _ in x.shape], 2)

    def make_concat(self, x):
        others = [self.like(x.shape) for _ in range(self.pick([1, 1, 2, 5]))]
        return build.concat([*others, x], self.axis(x))

    def make_gather(self, x):
        axis = self.axis(x)
        return build.gather(x, self.indices(x.shape[axis], self.pick([(), (4,), (2, 3)])), axis)

    def make_scatter(self, x):
        axis, count = self.axis(x), self.pick([1, 3, 4])
        values = self.like(build.replaced(x.shape, axis, count))
        indices = self.indices(x.shape[axis], (count,))
        return build.scatter(x, indices, values, axis, adds=self.pick([True, False]))

    def make_reduce(self, x):
        return reduce(self.pick(["sum", "max", "min"]), x, *{self.axis(x), self.axis(x)})

    def make_normalised(self, x):
        axis = self.pick([-1, -1, self.axis(x)])
        return apply("subtract", x, reduce(self.pick(["sum", "max", "min"]), x, axis))

    def make_position(self, x):
        return build.cast(reduce(self.pick(["argmax", "argmin"]), x, self.axis(x)), x.dtype)

    def make_matmul(self, x):
        rows = build.reshape(x, (x.size // x.shape[-1], x.shape[-1]))
        return build.matmul(rows, self.leaf((x.shape[-1], self.pick(self.sizes))))

    def make_scan(self, x):
        return build.scan(x, Reduction.SUM, self.axis(x))

    def make_sort(self, x):
        return build.cast(build.argsort(x, descending=self.pick([True, False])), x.dtype)


class BranchingGraph(RandomGraph):
    """Has many products of one input, and branches that do not wait for each other."""

    def __init__(self, seed, steps=12):
        super().__init__(seed, sizes=(1, 1, 2, 3, 4, 8, 20, 36), steps=steps)

    def make_siblings(self, x):
        return build.concat([self.make_binary(self.make_matmul(x)) for _ in range(2)], 1)

    def make_twins(self, x):
        first = self.make_matmul(x)
        rows, weight = first.inputs
        second = build.matmul(rows, self.leaf(weight.shape))
        first = self.pick([self.make_product, self.make_mask, self.make_write])(first)
        if self.rng.random() < 0.3:
            first = build.reshape(build.transpose(first), first.shape)
        return apply("maximum", first, second)

    def make_branches(self, x):
        makers = [self.make_write, self.make_reduce, self.make_gather, self.make_normalised]
        self.nodes += [self.pick(makers)(self.pick([x, *self.nodes])) for _ in range(2)]
        return self.make_write(x)
