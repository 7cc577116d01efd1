"""A Performer language model with causal linear attention, in the habits of nanoGPT."""

import math
from dataclasses import dataclass

from jaxtyping import Float, Int

import hesper_typed as ht
from hesper_typed import Tensor, nn


@dataclass
class GPTConfig:
    block_size: int = 1024
    vocab_size: int = 50304
    n_layer: int = 12
    n_head: int = 12
    n_embd: int = 768
    n_feat: int | None = None  # random features per head; None picks hs * log(hs)
    dropout: float = 0.0
    bias: bool = True


def favor(x: Float[Tensor, "B nh T hs"], omega: Float[Tensor, "M hs"]) -> Float[Tensor, "B nh T M"]:
    x = x * x.shape[-1] ** -0.25
    u = x @ omega.T - 0.5 * (x**2).sum(-1, keepdims=True)
    return ht.exp(u) / math.sqrt(omega.shape[0]) + 1e-6


class CausalLinearAttention(nn.Module):
    def __init__(self, config):
        super().__init__()
        assert config.n_embd % config.n_head == 0
        self.c_attn = nn.Linear(config.n_embd, 3 * config.n_embd, bias=config.bias)
        self.c_proj = nn.Linear(config.n_embd, config.n_embd, bias=config.bias)
        self.resid_dropout = nn.Dropout(config.dropout)
        self.n_head = config.n_head
        self.n_embd = config.n_embd
        hs = config.n_embd // config.n_head
        self._omega = ht.random.normal((config.n_feat or int(hs * math.log(hs)), hs))

    def __call__(self, x: Float[Tensor, "B T C"]) -> Float[Tensor, "B T C"]:
        B, T, C = x.shape
        q, k, v = ht.split(self.c_attn(x), [self.n_embd, 2 * self.n_embd], axis=2)
        q = q.reshape(B, T, self.n_head, C // self.n_head).swapaxes(1, 2)  # (B, nh, T, hs)
        k = k.reshape(B, T, self.n_head, C // self.n_head).swapaxes(1, 2)
        v = v.reshape(B, T, self.n_head, C // self.n_head).swapaxes(1, 2)
        q, k = favor(q, self._omega), favor(k, self._omega)  # (B, nh, T, M)
        # a column of ones on v gets us the normaliser out of the same prefix sum
        v = ht.concat((v, ht.ones_like(v[..., :1])), axis=-1)
        kv = (k[..., :, None] * v[..., None, :]).cumsum(axis=2)  # (B, nh, T, M, hs+1)
        y = (q[..., None, :] @ kv).squeeze(-2)
        y = y[..., :-1] / y[..., -1:]
        y = y.swapaxes(1, 2).reshape(B, T, C)
        return self.resid_dropout(self.c_proj(y))


class Block(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.ln_1 = nn.LayerNorm(config.n_embd, bias=config.bias)
        self.attn = CausalLinearAttention(config)
        self.ln_2 = nn.LayerNorm(config.n_embd, bias=config.bias)
        self.c_fc = nn.Linear(config.n_embd, 4 * config.n_embd, bias=config.bias)
        self.c_proj = nn.Linear(4 * config.n_embd, config.n_embd, bias=config.bias)

    def __call__(self, x: Float[Tensor, "B T C"]) -> Float[Tensor, "B T C"]:
        x = x + self.attn(self.ln_1(x))
        return x + self.c_proj(nn.gelu(self.c_fc(self.ln_2(x))))


class GPT(nn.Module):
    def __init__(self, config: GPTConfig):
        super().__init__()
        self.config = config
        self.wte = nn.Embedding(config.vocab_size, config.n_embd)
        self.wpe = nn.Embedding(config.block_size, config.n_embd)
        self.h = [Block(config) for _ in range(config.n_layer)]
        self.ln_f = nn.LayerNorm(config.n_embd, bias=config.bias)
        self.lm_head = nn.Linear(config.n_embd, config.vocab_size, bias=False)
        self.wte.weight = self.lm_head.weight  # weight tying

    def __call__(
        self, idx: Int[Tensor, "B T"], targets: Int[Tensor, "B T"] | None = None
    ) -> tuple[Float[Tensor, "B #T V"], Float[Tensor, ""] | None]:
        _, t = idx.shape
        assert t <= self.config.block_size, f"{t} tokens do not fit in the block"
        x = self.wte(idx) + self.wpe(ht.arange(0, t, dtype=ht.int32))
        for block in self.h:
            x = block(x)
        x = self.ln_f(x)
        if targets is not None:
            logits = self.lm_head(x)
            loss = nn.cross_entropy(logits.reshape(-1, logits.shape[-1]), targets.reshape(-1), -1)
        else:
            logits = self.lm_head(x[:, [-1], :])  # only the last position is needed to sample
            loss = None
        return logits, loss

    def generate(
        self, idx: Int[Tensor, "B T"], max_new_tokens: int, top_k: int | None = None
    ) -> Int[Tensor, "B T+{max_new_tokens}"]:
        for _ in range(max_new_tokens):
            n = self.config.block_size
            logits, _ = self(idx if idx.shape[1] <= n else idx[:, -n:])
            logits = logits[:, -1, :]
            if top_k is not None:
                v, _ = ht.topk(logits, min(top_k, logits.shape[-1]))
                logits[logits < v[:, [-1]]] = -float("inf")
            idx = ht.concat((idx, ht.random.categorical(logits)[:, None]), axis=1)
        return idx


def get_batch(
    data: Int[Tensor, "N"], batch_size: int, block_size: int
) -> tuple[Int[Tensor, "batch_size block_size"], Int[Tensor, "batch_size block_size"]]:
    ix = ht.random.randint(0, len(data) - block_size, (batch_size,))
    x = ht.stack([data[i : i + block_size] for i in ix])
    y = ht.stack([data[i + 1 : i + 1 + block_size] for i in ix])
    return x, y


def main() -> None:
    ht.random.seed(1337)
    model_args = {"block_size": 11, "vocab_size": 29, "n_layer": 2, "n_head": 3, "n_embd": 21}
    model = GPT(GPTConfig(**model_args))
    optimizer = ht.optim.AdamW(3e-3, betas=(0.9, 0.95))
    data = ht.arange(200) % 29
    for it in range(3):
        X, Y = get_batch(data, 5, model.config.block_size)
        loss, grads = ht.value_and_grad(lambda m, x, y: m(x, y)[1])(model, X, Y)
        optimizer.step(model, ht.optim.clip_grad_norm(grads, 1.0))
        print(f"iter {it}: loss {loss.item():.4f}")
    out = model.eval().generate(data[None, :9], max_new_tokens=4, top_k=6)
    assert out.shape == (1, 13)
    print(out[0].tolist())


if __name__ == "__main__":
    main()
