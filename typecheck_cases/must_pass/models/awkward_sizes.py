"""Right code whose sizes depend on branches, loops and rounding, which invites false alarms."""

from collections.abc import Callable, Sequence

from jaxtyping import Float, Int, Shaped

import hesper_typed as ht
from hesper_typed import Tensor, nn


def crop_or_pad(x: Float[Tensor, "b t d"], n: int) -> Float[Tensor, "b n d"]:
    if x.shape[1] > n:
        x = x[:, :n]
    elif x.shape[1] < n:
        x = ht.pad(x, ((0, 0), (0, n - x.shape[1]), (0, 0)))
    return x


def keep_the_last(x: Float[Tensor, "b t d"], n: int) -> Float[Tensor, "b n d"]:
    t = x.shape[1]
    if t >= n:
        return x[:, -n:]
    return ht.concat([ht.zeros((x.shape[0], n - t, x.shape[2])), x], axis=1)


def fit_with_early_returns(x: Float[Tensor, "b t d"], n: int) -> Float[Tensor, "b n d"]:
    t = x.shape[1]
    if t > n:
        return x[:, :n]
    if t < n:
        return ht.pad(x, ((0, 0), (0, n - t), (0, 0)))
    return x


def in_chunks(x: Float[Tensor, "b t d"], size: int) -> Float[Tensor, "b t d"]:
    return ht.concat([nn.relu(x[:, i : i + size]) for i in range(0, x.shape[1], size)], axis=1)


def written_in_chunks(x: Float[Tensor, "b t d"], size: int) -> Float[Tensor, "b t d"]:
    out = ht.zeros_like(x)
    for i in range(0, x.shape[1], size):
        j = min(i + size, x.shape[1])
        out[:, i:j] = x[:, i:j] * ht.ones((j - i, 1))
    return out


def grown_from_empty(x: Float[Tensor, "b t d"]) -> Float[Tensor, "b t d"]:
    out = x[:, :0]
    for i in range(x.shape[1]):
        out = ht.concat([out, x[:, i : i + 1]], axis=1)
    return out


def heads_into_batch(x: Float[Tensor, "b t d"], heads: int) -> Float[Tensor, "b*heads t d//heads"]:
    assert x.shape[2] % heads == 0
    b, t, _ = x.shape
    return x.reshape(b, t, heads, -1).swapaxes(1, 2).reshape(b * heads, t, -1)


def heads_from_time_major(
    x: Float[Tensor, "t b d"], heads: int
) -> Float[Tensor, "b*heads t d//heads"]:
    t, b, d = x.shape
    assert d % heads == 0
    return x.reshape(t, b * heads, d // heads).swapaxes(0, 1)


def repeated_rows(x: Float[Tensor, "n d"], k: int) -> Float[Tensor, "n k d"]:
    return ht.repeat(x, k, axis=0).reshape(len(x), k, -1)


def tiled_rows(x: Float[Tensor, "n d"], k: int) -> Float[Tensor, "k n d"]:
    return ht.tile(x, (k, 1)).reshape(k, len(x), -1)


def space_to_depth(x: Float[Tensor, "b c t"], f: int) -> Float[Tensor, "b c*f t//f"]:
    b, c, t = x.shape
    assert t % f == 0
    return x.reshape(b, c, t // f, f).mT.reshape(b, c * f, t // f)


def merged_pairs(x: Float[Tensor, "b t d"]) -> Float[Tensor, "b t//2 2*d"]:
    b, t, d = x.shape
    assert t % 2 == 0
    return x.reshape(b, t // 2, 2 * d)


def dropped_to_even(x: Float[Tensor, "b t d"]) -> Float[Tensor, "b t//2 d"]:
    if x.shape[1] % 2:
        x = x[:, :-1]
    return x[:, ::2] + x[:, 1::2]


def padded_to_even(x: Float[Tensor, "b t d"]) -> Float[Tensor, "b (t+1)//2 d"]:
    if x.shape[1] % 2 == 1:
        x = ht.pad(x, ((0, 0), (0, 1), (0, 0)))
    b, t, d = x.shape
    return x.reshape(b, t // 2, 2, d).mean(2)


def whole_chunks(x: Float[Tensor, "n d"], size: int) -> Float[Tensor, "m size d"]:
    assert len(x) >= size
    count = len(x) // size
    return x[: count * size].reshape(count, size, -1)


def padded_chunks(x: Float[Tensor, "n d"], size: int) -> Float[Tensor, "m size d"]:
    count = (len(x) + size - 1) // size
    x = ht.pad(x, ((0, count * size - len(x)), (0, 0)))
    return x.reshape(count, size, x.shape[-1])


def center_crop(x: Float[Tensor, "b h w"], size: int) -> Float[Tensor, "b size size"]:
    _, h, w = x.shape
    assert size <= min(h, w)
    top, left = (h - size) // 2, (w - size) // 2
    return x[:, top : top + size, left : left + size]


def padded_and_trimmed(x: Float[Tensor, "b t"], pad: int) -> Float[Tensor, "b t"]:
    y = ht.pad(x, ((0, 0), (pad, pad)))
    return y[:, pad:-pad] if pad else y


def causal_filter(x: Float[Tensor, "b t"], w: Float[Tensor, " k"]) -> Float[Tensor, "b t"]:
    k, t = len(w), x.shape[1]
    y = ht.pad(x, ((0, 0), (k - 1, 0)))
    return ht.stack([y[:, i : i + t] for i in range(k)], axis=-1) @ w


def doubling_scan(x: Float[Tensor, "b t d"]) -> Float[Tensor, "b t d"]:
    step = 1
    while step < x.shape[1]:
        x = ht.concat([x[:, :step], x[:, step:] + x[:, :-step]], axis=1)
        step *= 2
    return x


def converted_if_needed(x: Shaped[Tensor, "n d"]) -> Float[Tensor, "n d"]:
    if x.dtype != ht.float32:
        x = x.astype(ht.float32)
    return x / 2


def padded_to_the_longest(xs: Sequence[Float[Tensor, "_ d"]]) -> Float[Tensor, "b t d"]:
    longest = max(len(x) for x in xs)
    return ht.stack([ht.pad(x, ((0, longest - len(x)), (0, 0))) for x in xs])


def rebound_by_a_closure(x: Float[Tensor, "n d"], w: Float[Tensor, "d k"]) -> Float[Tensor, "n k"]:
    def bump() -> None:
        nonlocal x
        x = x @ w

    bump()
    return x


def shorter_first(a: Float[Tensor, "n d"], b: Float[Tensor, "m d"]) -> Tensor:
    if len(a) > len(b):
        a, b = b, a
    return a + b[: len(a)]


def orthogonalized(g: Float[Tensor, "n m"]) -> Float[Tensor, "n m"]:
    tall = g.shape[0] > g.shape[1]
    x = g
    if tall:
        x = x.T
    for _ in range(3):
        x = 1.5 * x - 0.5 * (x @ x.T) @ x
    if tall:
        x = x.T
    return x


def transposed_under_a_flag(x: Float[Tensor, "b t d"], batch_first: bool) -> Float[Tensor, "b t d"]:
    if not batch_first:
        x = x.swapaxes(0, 1)
    x = nn.relu(x)
    if not batch_first:
        return x.swapaxes(0, 1)
    return x


def at_most_k(x: Float[Tensor, "b t d"], k: int) -> Float[Tensor, "b t k"]:
    assert k <= x.shape[-1]
    return ht.topk(x, min(k, x.shape[-1]))[0]


def square_in_one_branch(q: Float[Tensor, "b t d"], k: Float[Tensor, "b s d"]) -> Tensor:
    t, s = q.shape[1], k.shape[1]
    scores = q @ k.mT
    if t == 1:
        return scores.squeeze(1)
    if t != s:
        return scores
    return scores + scores.mT


def diagonal(x: Float[Tensor, "n n"]) -> Float[Tensor, " n"]:
    return x.flatten()[:: len(x) + 1]


def thirds(x: Float[Tensor, "b t d"]) -> Float[Tensor, "b t d"]:
    assert x.shape[-1] % 3 == 0
    third = x.shape[-1] // 3
    a, b, c = x[..., :third], x[..., third : 2 * third], x[..., 2 * third :]
    return ht.concat([a * b, b * c, c], axis=-1)


def windows_and_back(x: Float[Tensor, "b c h w"], p: int) -> Float[Tensor, "b c h w"]:
    b, _, h, w = x.shape
    assert h % p == 0 and w % p == 0
    y = ht.rearrange(x, "b c (h p) (w q) -> (b h w) (p q) c", p=p, q=p)
    return ht.rearrange(y, "(b h w) (p q) c -> b c (h p) (w q)", b=b, h=h // p, p=p)


def loss_of_each_sequence(
    x: Float[Tensor, "b t d"], labels: Int[Tensor, "b t"]
) -> Float[Tensor, " b"]:
    each = nn.cross_entropy(x.reshape(-1, x.shape[-1]), labels.reshape(-1), reduction="none")
    return each.reshape(labels.shape).mean(1)


def halved_recursively(x: Float[Tensor, "n d"], depth: int) -> Float[Tensor, "n d"]:
    if len(x) <= 1 or depth == 0:
        return x
    mid = len(x) // 2
    return ht.concat(
        [halved_recursively(x[:mid], depth - 1), halved_recursively(x[mid:], depth - 1)]
    )


def edited_shape(x: Float[Tensor, "b t d"]) -> Float[Tensor, "b t d"]:
    assert x.shape[-1] % 2 == 0
    shape = list(x.shape)
    shape[-1] //= 2
    shape.append(2)
    return x.reshape(shape).flatten(-2)


def ramp_along(x: Float[Tensor, "b t d"], axis: int = 1) -> Tensor:
    shape = [1] * x.ndim
    shape[axis] = x.shape[axis]
    return x * ht.arange(x.shape[axis], dtype=x.dtype).reshape(tuple(shape))


def transposed_twice(x: Float[Tensor, "h w"]) -> Float[Tensor, "h w"]:
    for _ in range(2):
        x = ht.cumsum(x, axis=0).T
    return x


def pooled_three_times(x: Float[Tensor, "b c h w"]) -> Float[Tensor, "b c h//8 w//8"]:
    assert min(x.shape[2:]) >= 8
    for _ in range(3):
        x = nn.avg_pool2d(x, 2)
    return x


class Shortcut(nn.Module):
    def __init__(self, d: int, out: int) -> None:
        self.proj = nn.Linear(d, out) if d != out else nn.Identity()
        self.f = nn.Linear(d, out)
        self.skip = nn.Linear(d, out) if d != out else None
        self.g: Callable[[Tensor], Tensor] = (lambda x: x) if d == out else nn.Linear(d, out)

    def __call__(self, x: Float[Tensor, "n d"]) -> Float[Tensor, "n out"]:
        r = x if self.skip is None else self.skip(x)
        if self.skip is None:
            return self.f(x) + x
        return self.f(x) + self.proj(x) + r + self.g(x)


class Gated(nn.Module):
    def __init__(self, d: int, glu: bool) -> None:
        self.glu = glu
        if glu:
            self.up = nn.Linear(d, 4 * d)
        else:
            self.up = nn.Linear(d, 2 * d)
        self.down = nn.Linear(2 * d, d)

    def __call__(self, x: Float[Tensor, "n d"]) -> Float[Tensor, "n d"]:
        h = self.up(x)
        if self.glu:
            a, b = ht.split(h, 2, axis=-1)
            h = a * nn.silu(b)
        return self.down(h)


class Dense(nn.Module):
    def __init__(self, c: int, growth: int, n: int) -> None:
        self.layers = [nn.Conv2d(c + i * growth, growth, 3, padding=1) for i in range(n)]
        self.out = nn.Conv2d(c + n * growth, c, 1)

    def __call__(self, x: Float[Tensor, "b c h w"]) -> Float[Tensor, "b c h w"]:
        features = [x]
        for layer in self.layers:
            features.append(layer(ht.concat(features, axis=1)))
        return self.out(ht.concat(features, axis=1))


class Stack(nn.Module):
    def __init__(self, d: int, hidden: int, n: int) -> None:
        self.cells = [nn.Linear(d if i == 0 else hidden, hidden) for i in range(n)]
        layers: list[nn.Module] = [nn.Linear(d, hidden)]
        for _ in range(n):
            layers.append(nn.Linear(hidden, hidden))
        layers.append(nn.Linear(hidden, d))
        self.net = nn.Sequential(*layers)
        self.all = layers

    def __call__(self, x: Float[Tensor, "b d"]) -> Float[Tensor, "b hidden"]:
        x = x + self.net(x)
        y = x
        for layer in self.all[:-1]:
            y = nn.relu(layer(y))
        x = x + self.all[-1](y)
        for cell in self.cells:
            x = cell(x)
        return x


class Heads(nn.Module):
    def __init__(self, d: int, heads: int, head_dim: int) -> None:
        assert heads * head_dim == d
        self.heads, self.head_dim = heads, head_dim

    def __call__(self, x: Float[Tensor, "b t d"]) -> Float[Tensor, "b heads t head_dim"]:
        return x.reshape(*x.shape[:2], self.heads, self.head_dim).swapaxes(1, 2)


class LastStates(nn.Module):
    def __init__(self, d: int, hidden: int, bidirectional: bool = True) -> None:
        self.rnn = nn.LSTM(d, hidden, bidirectional=bidirectional)
        self.out = nn.Linear(hidden * (2 if bidirectional else 1), 3)
        self.hidden = hidden

    def __call__(self, x: Float[Tensor, "b t d"]) -> Float[Tensor, "b 3"]:
        _, (h, _) = self.rnn(x)
        return self.out(h.swapaxes(0, 1).reshape(len(x), -1))


class Patches(nn.Module):
    def __init__(self, size: int, patch: int, d: int) -> None:
        self.conv = nn.Conv2d(3, d, patch, stride=patch)
        self.pos = ht.zeros(((size // patch) ** 2, d))
        self.a = nn.Conv2d(3, 4, 3, stride=2, padding=1)
        self.fc = nn.Linear(4 * (size // 4) * (size // 4), 2)
        self.fc2 = nn.Linear(4 * size * size // 16, 2)

    def __call__(self, x: Float[Tensor, "b 3 size size"]) -> Tensor:
        y = nn.max_pool2d(self.a(x), 2).flatten(1)
        return (self.conv(x).flatten(2).mT + self.pos).sum() + self.fc(y) + self.fc2(y)


def modules() -> None:
    Shortcut(4, 6)(ht.ones((3, 4)))
    Gated(4, glu=True)(ht.ones((3, 4)))
    Dense(2, growth=3, n=2)(ht.ones((1, 2, 4, 4)))
    Stack(3, hidden=5, n=2)(ht.ones((2, 3)))
    Heads(6, heads=2, head_dim=3)(ht.ones((2, 4, 6)))
    LastStates(3, hidden=5)(ht.ones((2, 4, 3)))
    Patches(8, patch=4, d=5)(ht.ones((2, 3, 8, 8)))
