"""A multi-token-prediction language model with speculative heads, in the style of nanoGPT."""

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
    n_future: int = 4  # head i predicts the token i + 1 steps ahead
    bias: bool = False


class CausalSelfAttention(nn.Module):
    def __init__(self, config):
        super().__init__()
        assert config.n_embd % config.n_head == 0
        self.c_attn = nn.Linear(config.n_embd, 3 * config.n_embd, bias=config.bias)
        self.c_proj = nn.Linear(config.n_embd, config.n_embd, bias=config.bias)
        self.n_head = config.n_head

    def __call__(self, x: Float[Tensor, "B T C"]) -> Float[Tensor, "B T C"]:
        B, T, C = x.shape
        q, k, v = ht.split(self.c_attn(x), 3, axis=2)
        q = q.reshape(B, T, self.n_head, C // self.n_head).swapaxes(1, 2)  # (B, nh, T, hs)
        k = k.reshape(B, T, self.n_head, C // self.n_head).swapaxes(1, 2)
        v = v.reshape(B, T, self.n_head, C // self.n_head).swapaxes(1, 2)
        y = nn.attention(q, k, v, causal=True)
        return self.c_proj(y.swapaxes(1, 2).reshape(B, T, C))


class Block(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.ln_1 = nn.LayerNorm(config.n_embd, bias=config.bias)
        self.attn = CausalSelfAttention(config)
        self.ln_2 = nn.LayerNorm(config.n_embd, bias=config.bias)
        self.c_fc = nn.Linear(config.n_embd, 4 * config.n_embd, bias=config.bias)
        self.c_proj = nn.Linear(4 * config.n_embd, config.n_embd, bias=config.bias)

    def __call__(self, x: Float[Tensor, "B T C"]) -> Float[Tensor, "B T C"]:
        x = x + self.attn(self.ln_1(x))
        x = x + self.c_proj(nn.gelu(self.c_fc(self.ln_2(x))))
        return x


class GPT(nn.Module):
    def __init__(self, config: GPTConfig):
        super().__init__()
        self.config = config
        self.transformer = {
            "wte": nn.Embedding(config.vocab_size, config.n_embd),
            "wpe": nn.Embedding(config.block_size, config.n_embd),
            "h": [Block(config) for _ in range(config.n_layer)],
            "ln_f": nn.LayerNorm(config.n_embd, bias=config.bias),
        }
        self.heads = [Block(config) for _ in range(config.n_future)]
        self.lm_head = nn.Linear(config.n_embd, config.vocab_size, bias=False)
        self.transformer["wte"].weight = self.lm_head.weight  # weight tying

    def __call__(
        self, idx: Int[Tensor, "B T"], targets: Int[Tensor, "B T K"] | None = None
    ) -> tuple[Float[Tensor, "B T K V"], Float[Tensor, ""] | None]:
        _, t = idx.shape
        assert t <= self.config.block_size, f"sequence of length {t} is too long"
        x = self.transformer["wte"](idx) + self.transformer["wpe"](ht.arange(0, t))
        for block in self.transformer["h"]:
            x = block(x)
        # every head reads the same trunk and shares the unembedding
        x = ht.stack([head(x) for head in self.heads], axis=2)
        logits = self.lm_head(self.transformer["ln_f"](x))
        loss = None
        if targets is not None:
            loss = nn.cross_entropy(logits.reshape(-1, logits.shape[-1]), targets.reshape(-1))
        return logits, loss

    def generate(
        self, idx: Int[Tensor, "1 T"], max_new_tokens: int
    ) -> Int[Tensor, "1 T+max_new_tokens"]:
        """Greedy decoding: draft with all the heads, then keep what the first one agrees with."""
        total = idx.shape[1] + max_new_tokens
        K = self.config.n_future
        while idx.shape[1] < total:
            logits, _ = self(idx)
            draft = logits[:, -1].argmax(axis=-1)  # (1, K)
            logits, _ = self(ht.concat((idx, draft), axis=1))
            verified = logits[:, -K - 1 : -1, 0, :].argmax(axis=-1)  # (1, K)
            n_accept = int((draft == verified).astype(ht.int32).cumprod(axis=1).sum())
            idx = ht.concat((idx, draft[:, :n_accept]), axis=1)
        return idx[:, :total]


def get_batch(
    data: Int[Tensor, "N"], B: int, T: int, K: int
) -> tuple[Int[Tensor, "B T"], Int[Tensor, "B T K"]]:
    ix = ht.random.randint(0, len(data) - T - K, (B,)).tolist()
    x = ht.stack([data[i : i + T] for i in ix])
    y = ht.stack([data[i + 1 : i + T + K] for i in ix])
    return x, ht.stack([y[:, k : k + T] for k in range(K)], axis=-1)


def main() -> None:
    ht.random.seed(1337)
    model_args = {"n_layer": 1, "n_head": 2, "n_embd": 14, "block_size": 19, "n_future": 3}
    model_args["vocab_size"] = 23
    model = GPT(GPTConfig(**model_args))
    optimizer = ht.optim.AdamW(1e-2, betas=(0.9, 0.95), weight_decay=0.1)
    data = ht.arange(211) * 5 % 23

    for it in range(3):
        X, Y = get_batch(data, 5, 11, model.config.n_future)
        loss, grads = ht.value_and_grad(lambda m, x, y: m(x, y)[1])(model, X, Y)
        optimizer.step(model, ht.optim.clip_grad_norm(grads, 1.0))
        print(f"iter {it}: loss {loss.item():.4f}")

    y = model.eval().generate(data[None, :4], max_new_tokens=6)
    logits, _ = model(y)
    assert logits[0, 3:-1, 0].argmax(axis=-1).tolist() == y[0, 4:].tolist()


if __name__ == "__main__":
    main()
