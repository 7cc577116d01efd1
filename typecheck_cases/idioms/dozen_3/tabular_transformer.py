"""An FT-Transformer for tables: a dict of options, dicts of layers and NumPy preprocessing."""

import math
from typing import Any

import numpy as np

import hesper_typed as ht
from hesper_typed import Tensor, nn

CONFIG: dict[str, Any] = {
    "model": {"d_token": 18, "n_blocks": 2, "n_heads": 3, "d_ffn_factor": 4 / 3, "d_out": 1},
    "training": {"lr": 1e-3, "batch_size": 13},
}


def reglu(x: Tensor) -> Tensor:
    a, b = ht.split(x, 2, axis=-1)
    return a * nn.relu(b)


class Tokenizer(nn.Module):
    category_offsets: Tensor | None

    def __init__(self, d_numerical: int, categories: list[int] | None, d_token: int) -> None:
        super().__init__()
        if categories is None:
            d_bias = d_numerical
            self.category_offsets = None
        else:
            d_bias = d_numerical + len(categories)
            self.category_offsets = ht.asarray([0, *categories[:-1]]).cumsum(0)
            self.category_embeddings = nn.Embedding(sum(categories), d_token)
        # One more row, for [CLS].
        self.weight = ht.random.normal((d_numerical + 1, d_token), std=d_token**-0.5)
        self.bias = ht.zeros((d_bias, d_token))

    @property
    def n_tokens(self) -> int:
        extra = 0 if self.category_offsets is None else len(self.category_offsets)
        return len(self.weight) + extra

    def __call__(self, x_num: Tensor, x_cat: Tensor | None) -> Tensor:
        x_num = ht.concat([ht.ones((len(x_num), 1)), x_num], axis=1)
        x = self.weight[None] * x_num[:, :, None]
        if x_cat is not None:
            assert self.category_offsets is not None
            x = ht.concat([x, self.category_embeddings(x_cat + self.category_offsets[None])], 1)
        bias = ht.concat([ht.zeros((1, self.bias.shape[1])), self.bias])
        return x + bias[None]


class MultiheadAttention(nn.Module):
    def __init__(self, d: int, n_heads: int) -> None:
        super().__init__()
        self.W_q, self.W_k, self.W_v = (nn.Linear(d, d) for _ in range(3))
        self.W_out = nn.Linear(d, d) if n_heads > 1 else None
        self.n_heads = n_heads

    def _reshape(self, x: Tensor) -> Tensor:
        batch_size, n_tokens, d = x.shape
        d_head = d // self.n_heads
        x = x.reshape(batch_size, n_tokens, self.n_heads, d_head).swapaxes(1, 2)
        return x.reshape(batch_size * self.n_heads, n_tokens, d_head)

    def __call__(self, x_q: Tensor, x_kv: Tensor) -> Tensor:
        q, k, v = self.W_q(x_q), self.W_k(x_kv), self.W_v(x_kv)
        batch_size, n_q_tokens = len(q), q.shape[1]
        d_head = k.shape[-1] // self.n_heads
        q, k, v = map(self._reshape, (q, k, v))
        x = nn.softmax(q @ k.swapaxes(1, 2) / math.sqrt(d_head), axis=-1) @ v
        x = x.reshape(batch_size, self.n_heads, n_q_tokens, d_head).swapaxes(1, 2)
        x = x.reshape(batch_size, n_q_tokens, self.n_heads * d_head)
        return x if self.W_out is None else self.W_out(x)


class FTTransformer(nn.Module):
    def __init__(self, *, d_numerical, categories, d_token, n_blocks, n_heads, d_ffn_factor, d_out):
        super().__init__()
        self.tokenizer = Tokenizer(d_numerical, categories, d_token)
        d_hidden = int(d_token * d_ffn_factor)
        self.layers = []
        for layer_idx in range(n_blocks):
            layer: dict[str, nn.Module] = {
                "attention": MultiheadAttention(d_token, n_heads),
                "linear0": nn.Linear(d_token, d_hidden * 2),
                "linear1": nn.Linear(d_hidden, d_token),
                "norm1": nn.LayerNorm(d_token),
            }
            if layer_idx:
                layer["norm0"] = nn.LayerNorm(d_token)
            self.layers.append(layer)
        self.head = nn.Sequential(nn.LayerNorm(d_token), nn.relu, nn.Linear(d_token, d_out))

    def __call__(self, x_num: Tensor, x_cat: Tensor | None = None) -> Tensor:
        x = self.tokenizer(x_num, x_cat)
        for layer_idx, layer in enumerate(self.layers):
            is_last = layer_idx + 1 == len(self.layers)
            residual = layer["norm0"](x) if "norm0" in layer else x
            residual = layer["attention"](residual[:, :1] if is_last else residual, residual)
            if is_last:
                x = x[:, : residual.shape[1]]
            x = x + residual
            x = x + layer["linear1"](reglu(layer["linear0"](layer["norm1"](x))))
        assert x.shape[1] == 1
        return self.head(x[:, 0]).squeeze(-1)


def loss_fn(model: FTTransformer, batch: dict[str, Tensor]) -> Tensor:
    logits = model(batch["x_num"], batch.get("x_cat"))
    return nn.binary_cross_entropy(logits, batch["y"].astype(ht.float32))


def main():
    rng = np.random.default_rng(0)
    cardinalities = [2, 9, 5, 4]
    numerical = rng.lognormal(size=(23, 7))
    arrays = {
        "x_num": (numerical - numerical.mean(0)) / numerical.std(0),
        "x_cat": np.column_stack([rng.integers(c, size=23) for c in cardinalities]),
        "y": numerical[:, 0] > 1,
    }
    data = {k: ht.asarray(v) for k, v in arrays.items()}
    model = FTTransformer(d_numerical=7, categories=cardinalities, **CONFIG["model"])
    optimizer = ht.optim.AdamW(CONFIG["training"]["lr"])
    for idx in ht.split(ht.random.permutation(23), [CONFIG["training"]["batch_size"]]):
        loss, grads = ht.value_and_grad(loss_fn)(model, {k: v[idx] for k, v in data.items()})
        optimizer.step(model, grads)
    hits = (model(data["x_num"], data["x_cat"]) > 0) == data["y"]
    print(model.tokenizer.n_tokens, f"{loss.item():.3f}", hits.mean().item())
    print(FTTransformer(d_numerical=7, categories=None, **CONFIG["model"])(data["x_num"]).shape)


if __name__ == "__main__":
    main()
