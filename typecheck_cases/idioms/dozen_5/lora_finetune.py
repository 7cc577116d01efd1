"""LoRA adapters swapped into a small frozen GPT, trained and merged, in nanoGPT's manner."""

import math
from dataclasses import dataclass

from jaxtyping import Float, Int

import hesper_typed as ht
from hesper_typed import Tensor, nn

# -----------------------------------------------------------------------------
batch_size = 5
block_size = 11
lora_rank = 4
lora_alpha = 8.0
learning_rate = 1e-2
max_iters = 4
# -----------------------------------------------------------------------------


@dataclass
class GPTConfig:
    block_size: int = 1024
    vocab_size: int = 50304
    n_layer: int = 12
    n_head: int = 12
    n_embd: int = 768


class LoRALinear(nn.Module):
    def __init__(self, base: nn.Linear, rank: int, alpha: float):
        super().__init__()
        fan_out, fan_in = base.weight.shape
        self.base = base
        self.scaling = alpha / rank
        self.lora_A = ht.random.normal((rank, fan_in)) / math.sqrt(fan_in)
        self.lora_B = ht.zeros((fan_out, rank))  # zero, so we start out as the base model

    def __call__(self, x: Float[Tensor, "B T fan_in"]) -> Float[Tensor, "B T fan_out"]:
        return self.base(x) + (x @ self.lora_A.T @ self.lora_B.T) * self.scaling

    def merge(self) -> nn.Linear:
        self.base.weight += self.scaling * (self.lora_B @ self.lora_A)
        return self.base


class CausalSelfAttention(nn.Module):
    def __init__(self, config):
        super().__init__()
        assert config.n_embd % config.n_head == 0
        self.c_attn: nn.Linear | LoRALinear = nn.Linear(config.n_embd, 3 * config.n_embd)
        self.c_proj: nn.Linear | LoRALinear = nn.Linear(config.n_embd, config.n_embd)
        self.n_head = config.n_head
        n = config.block_size
        self._bias = ht.tril(ht.ones((n, n))).reshape(1, 1, n, n)

    def __call__(self, x: Float[Tensor, "B T C"]) -> Float[Tensor, "B T C"]:
        B, T, C = x.shape
        q, k, v = ht.split(self.c_attn(x), 3, axis=2)
        q = q.reshape(B, T, self.n_head, C // self.n_head).swapaxes(1, 2)  # (B, nh, T, hs)
        k = k.reshape(B, T, self.n_head, C // self.n_head).swapaxes(1, 2)
        v = v.reshape(B, T, self.n_head, C // self.n_head).swapaxes(1, 2)
        att = (q @ k.swapaxes(-2, -1)) * (1.0 / math.sqrt(k.shape[-1]))
        att = ht.where(self._bias[:, :, :T, :T] == 0, float("-inf"), att)
        y = nn.softmax(att, axis=-1) @ v
        return self.c_proj(y.swapaxes(1, 2).reshape(B, T, C))


class Block(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.ln_1 = nn.LayerNorm(config.n_embd)
        self.attn = CausalSelfAttention(config)
        self.ln_2 = nn.LayerNorm(config.n_embd)
        self.c_fc = nn.Linear(config.n_embd, 4 * config.n_embd)
        self.c_proj = nn.Linear(4 * config.n_embd, config.n_embd)

    def __call__(self, x: Float[Tensor, "B T C"]) -> Float[Tensor, "B T C"]:
        x = x + self.attn(self.ln_1(x))
        return x + self.c_proj(nn.gelu(self.c_fc(self.ln_2(x))))


class GPT(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.config = config
        self.wte = nn.Embedding(config.vocab_size, config.n_embd)
        self.wpe = nn.Embedding(config.block_size, config.n_embd)
        self.h = [Block(config) for _ in range(config.n_layer)]
        self.ln_f = nn.LayerNorm(config.n_embd)
        self.lm_head = nn.Linear(config.n_embd, config.vocab_size, bias=False)
        self.wte.weight = self.lm_head.weight

    def __call__(
        self, idx: Int[Tensor, "B T"], targets: Int[Tensor, "B T"] | None = None
    ) -> tuple[Float[Tensor, "B T vocab_size"], Float[Tensor, ""] | None]:
        _, t = idx.shape
        assert t <= self.config.block_size
        x = self.wte(idx) + self.wpe(ht.arange(0, t))
        for block in self.h:
            x = block(x)
        logits = self.lm_head(self.ln_f(x))
        loss = None
        if targets is not None:
            loss = nn.cross_entropy(logits.reshape(-1, logits.shape[-1]), targets.reshape(-1))
        return logits, loss


def get_batch(data: Int[Tensor, "N"]) -> tuple[Int[Tensor, "B T"], Int[Tensor, "B T"]]:
    ix = ht.random.randint(0, len(data) - block_size, (batch_size,)).tolist()
    x = ht.stack([data[i : i + block_size] for i in ix])
    y = ht.stack([data[i + 1 : i + 1 + block_size] for i in ix])
    return x, y


def main() -> None:
    ht.random.seed(1337)
    model = GPT(GPTConfig(block_size=13, vocab_size=29, n_layer=2, n_head=3, n_embd=21)).freeze()
    for block in model.h:
        for name in ("c_attn", "c_proj"):
            setattr(block.attn, name, LoRALinear(getattr(block.attn, name), lora_rank, lora_alpha))
    assert all("lora_" in name for name in model.parameters())

    data = ht.arange(200) % 29
    optimizer = ht.optim.AdamW(learning_rate, betas=(0.9, 0.95))
    for iter_num in range(max_iters):
        X, Y = get_batch(data)
        loss, grads = ht.value_and_grad(lambda m, x, y: m(x, y)[1])(model, X, Y)
        optimizer.step(model, ht.optim.clip_grad_norm(grads, 1.0))
        print(f"iter {iter_num}: loss {loss.item():.4f}")

    # folding the adapters back in must not change the logits
    before, _ = model(X)
    for block in model.h:
        if isinstance(block.attn.c_attn, LoRALinear):
            block.attn.c_attn = block.attn.c_attn.merge()
        if isinstance(block.attn.c_proj, LoRALinear):
            block.attn.c_proj = block.attn.c_proj.merge()
    assert ht.allclose(before, model(X)[0], atol=1e-4)


if __name__ == "__main__":
    main()
