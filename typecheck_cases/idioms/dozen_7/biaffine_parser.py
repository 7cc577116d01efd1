"""A biaffine dependency parser, in the style of an einops-heavy paper reimplementation."""

from collections import namedtuple

from einops import einsum, pack, rearrange, reduce, repeat
from jaxtyping import Bool, Float, Int

import hesper_typed as ht
from hesper_typed import Tensor, nn

Losses = namedtuple("Losses", ["arc", "rel"])

# helpers


def exists(v):
    return v is not None


def default(v, d):
    return v if exists(v) else d


def max_neg_value(t):
    return -ht.finfo(t.dtype).max


def lens_to_mask(lens: Int[Tensor, " b"], max_len: int) -> Bool[Tensor, "b {max_len}"]:
    return rearrange(ht.arange(max_len), "n -> 1 n") < rearrange(lens, "b -> b 1")


def append_one(t: Float[Tensor, "*lead d"]) -> Float[Tensor, "*lead d+1"]:
    return ht.concat((t, ht.ones_like(t[..., :1])), axis=-1)


# modules


def MLP(dim, dim_out, dropout=0.0):
    return nn.Sequential(nn.Linear(dim, dim_out), nn.leaky_relu, nn.Dropout(dropout))


class CharEncoder(nn.Module):
    def __init__(self, *, num_chars, dim, dim_out=None, kernel_size=3):
        super().__init__()
        self.emb = nn.Embedding(num_chars, dim)
        self.conv = nn.Conv1d(dim, default(dim_out, dim), kernel_size, padding=kernel_size // 2)

    def __call__(self, chars: Int[Tensor, "b n c"]) -> Float[Tensor, "b n d"]:
        batch = chars.shape[0]
        x = rearrange(self.emb(chars), "b n c d -> (b n) d c")
        return reduce(self.conv(x), "(b n) d c -> b n d", "max", b=batch)


class Biaffine(nn.Module):
    def __init__(self, dim, dim_out=1, dep_bias=True, head_bias=True):
        super().__init__()
        self.dep_bias = dep_bias
        self.head_bias = head_bias
        self.scale = dim**-0.5
        self.weight = ht.random.normal((dim_out, dim + int(dep_bias), dim + int(head_bias))) * 0.1

    def __call__(
        self, deps: Float[Tensor, "b i d"], heads: Float[Tensor, "b j d"]
    ) -> Float[Tensor, "b i j o"]:
        if self.dep_bias:
            deps = append_one(deps)

        if self.head_bias:
            heads = append_one(heads)

        return einsum(deps, self.weight, heads, "b i d, o d e, b j e -> b i j o") * self.scale


class BiaffineParser(nn.Module):
    def __init__(
        self, *, num_tokens, num_chars, num_rels, dim, dim_char=50, dim_arc=500, dim_rel=100
    ):
        super().__init__()
        dim_input = dim + dim_char
        self.token_emb = nn.Embedding(num_tokens, dim)
        self.char_encoder = CharEncoder(num_chars=num_chars, dim=dim_char)
        self.root_token = ht.random.normal((dim_input,))
        self.lstm = nn.LSTM(dim_input, dim, bidirectional=True)

        self.to_arc = MLP(dim * 2, dim_arc * 2)
        self.to_rel = MLP(dim * 2, dim_rel * 2)
        self.arc_attn = Biaffine(dim_arc, head_bias=False)
        self.rel_attn = Biaffine(dim_rel, dim_out=num_rels)

    def __call__(
        self,
        tokens: Int[Tensor, "b n"],
        chars: Int[Tensor, "b n c"],
        lens: Int[Tensor, " b"] | None = None,
        heads: Int[Tensor, "b n"] | None = None,
        rels: Int[Tensor, "b n"] | None = None,
    ) -> tuple[Int[Tensor, "b n"], Int[Tensor, "b n"]] | tuple[Float[Tensor, ""], Losses]:
        batch, seq_len = tokens.shape
        mask = lens_to_mask(default(lens, ht.full((batch,), seq_len)), seq_len)

        x, _ = pack([self.token_emb(tokens), self.char_encoder(chars)], "b n *")
        root = repeat(self.root_token, "d -> b d", b=batch)
        x, _ = pack([root, x], "b * d")
        x, _ = self.lstm(x)

        # every word picks a head, and the root is only ever a head

        arc_dep, arc_head = ht.split(self.to_arc(x), 2, axis=-1)
        rel_dep, rel_head = rearrange(self.to_rel(x), "b n (r d) -> r b n d", r=2)
        arc_dep, rel_dep = (t[:, 1:] for t in (arc_dep, rel_dep))

        arc_logits = rearrange(self.arc_attn(arc_dep, arc_head), "... 1 -> ...")
        head_mask = rearrange(ht.pad(mask, ((0, 0), (1, 0)), value=True), "b j -> b 1 j")
        head_mask = head_mask & ~ht.eye(seq_len, seq_len + 1, k=1, dtype=ht.bool)
        arc_logits = ht.where(head_mask, arc_logits, max_neg_value(arc_logits))

        # label the gold arcs when training, and the predicted ones otherwise

        chosen = default(heads, arc_logits.argmax(axis=-1))
        rel_logits = self.rel_attn(rel_dep, rel_head)
        indices = repeat(chosen, "b i -> b i 1 r", r=rel_logits.shape[-1])
        rel_logits = rearrange(ht.take_along_axis(rel_logits, indices, axis=2), "b i 1 r -> b i r")

        if not exists(rels):
            return chosen, rel_logits.argmax(axis=-1)

        arc_loss = nn.cross_entropy(arc_logits[mask], chosen[mask])
        rel_loss = nn.cross_entropy(rel_logits, ht.where(mask, rels, -1), ignore_index=-1)
        return arc_loss + rel_loss, Losses(arc_loss, rel_loss)


def main() -> None:
    ht.random.seed(0)
    parser = BiaffineParser(
        num_tokens=41, num_chars=26, num_rels=13, dim=10, dim_char=6, dim_arc=17, dim_rel=11
    )
    tokens, chars = ht.random.randint(0, 41, (3, 7)), ht.random.randint(0, 26, (3, 7, 5))
    heads, rels = repeat(ht.arange(7), "n -> b n", b=3), ht.random.randint(0, 13, (3, 7))
    lens = ht.asarray([7, 4, 6])

    grads, losses = ht.grad(lambda m: m(tokens, chars, lens, heads, rels), has_aux=True)(parser)
    ht.optim.Adam(2e-3, betas=(0.9, 0.9)).step(parser, grads)
    pred_heads, _ = parser(tokens, chars)
    assert pred_heads.shape == (3, 7)
    print(f"arc: {losses.arc.item():.3f} | rel: {losses.rel.item():.3f}")


if __name__ == "__main__":
    main()
