"""A LLaVA-like projector that splices image tokens into text, as a minimal one-file GPT."""

from dataclasses import dataclass

from jaxtyping import Float, Int

import hesper_typed as ht
from hesper_typed import Tensor, nn

IMAGE_TOKEN = -200  # placeholder, exactly one per row
IGNORE = -1


@dataclass
class VLMConfig:
    block_size: int = 1024
    vocab_size: int = 50304
    n_layer: int = 12
    n_head: int = 12
    n_embd: int = 768
    patch_size: int = 14
    n_vision: int = 1024
    merge: int = 2  # the projector folds merge x merge patches into one token
    bias: bool = False


class Block(nn.Module):
    def __init__(self, config):
        super().__init__()
        assert config.n_embd % config.n_head == 0
        self.n_head = config.n_head
        self.ln_1 = nn.LayerNorm(config.n_embd, bias=config.bias)
        self.c_attn = nn.Linear(config.n_embd, 3 * config.n_embd, bias=config.bias)
        self.c_proj = nn.Linear(config.n_embd, config.n_embd, bias=config.bias)
        self.ln_2 = nn.LayerNorm(config.n_embd, bias=config.bias)
        self.c_fc = nn.Linear(config.n_embd, 4 * config.n_embd, bias=config.bias)
        self.c_out = nn.Linear(4 * config.n_embd, config.n_embd, bias=config.bias)

    def __call__(self, x: Float[Tensor, "B T C"]) -> Float[Tensor, "B T C"]:
        B, T, C = x.shape
        q, k, v = ht.split(self.c_attn(self.ln_1(x)), 3, axis=2)
        q = q.reshape(B, T, self.n_head, C // self.n_head).swapaxes(1, 2)  # (B, nh, T, hs)
        k = k.reshape(B, T, self.n_head, C // self.n_head).swapaxes(1, 2)
        v = v.reshape(B, T, self.n_head, C // self.n_head).swapaxes(1, 2)
        y = nn.attention(q, k, v, causal=True)
        x = x + self.c_proj(y.swapaxes(1, 2).reshape(B, T, C))
        return x + self.c_out(nn.gelu(self.c_fc(self.ln_2(x))))


class Projector(nn.Module):
    def __init__(self, config: VLMConfig):
        super().__init__()
        self.merge = config.merge
        self.fc1 = nn.Linear(config.n_vision * config.merge**2, config.n_embd)
        self.fc2 = nn.Linear(config.n_embd, config.n_embd)

    def __call__(self, x: Float[Tensor, "B n_vision gh gw"]) -> Float[Tensor, "B P n_embd"]:
        B, C, H, W = x.shape
        m = self.merge
        x = x.reshape(B, C, H // m, m, W // m, m).transpose(0, 2, 4, 3, 5, 1)
        x = x.reshape(B, (H // m) * (W // m), m * m * C)
        return self.fc2(nn.gelu(self.fc1(x)))


def splice(
    idx: Int[Tensor, "B T"], tok_emb: Float[Tensor, "B T C"], img_emb: Float[Tensor, "B P C"]
) -> Float[Tensor, "B T+P-1 C"]:
    rows = []
    for b in range(idx.shape[0]):
        i = idx[b].tolist().index(IMAGE_TOKEN)
        rows.append(ht.concat((tok_emb[b, :i], img_emb[b], tok_emb[b, i + 1 :]), axis=0))
    return ht.stack(rows)


def splice_targets(idx: Int[Tensor, "B T"], P: int) -> Int[Tensor, "B T+P-1"]:
    # only the text after the image is trained on
    after = (idx == IMAGE_TOKEN).astype(ht.int32).cumsum(axis=1) > 0
    targets = ht.where(after & (idx != IMAGE_TOKEN), idx, IGNORE)
    return ht.concat((ht.full((len(idx), P - 1), IGNORE), targets), axis=1)


class VLM(nn.Module):
    def __init__(self, config: VLMConfig):
        super().__init__()
        self.config = config
        self.vision = nn.Conv2d(3, config.n_vision, config.patch_size, stride=config.patch_size)
        self.projector = Projector(config)
        self.wte = nn.Embedding(config.vocab_size, config.n_embd)
        self.wpe = nn.Embedding(config.block_size, config.n_embd)
        self.h = [Block(config) for _ in range(config.n_layer)]
        self.ln_f = nn.LayerNorm(config.n_embd, bias=config.bias)
        self.lm_head = nn.Linear(config.n_embd, config.vocab_size, bias=False)

    def __call__(
        self, idx: Int[Tensor, "B T"], images: Float[Tensor, "B 3 H W"], train: bool = False
    ) -> tuple[Float[Tensor, "B _ vocab_size"], Float[Tensor, ""] | None]:
        img_emb = self.projector(self.vision(images))
        x = splice(idx, self.wte(ht.maximum(idx, 0)), img_emb)
        t = x.shape[1]
        assert t <= self.config.block_size, f"{t} tokens do not fit in the block"
        x = x + self.wpe(ht.arange(0, t, dtype=ht.int32))
        for block in self.h:
            x = block(x)
        x = self.ln_f(x)

        if train:
            logits = self.lm_head(x[:, :-1])
            targets = splice_targets(idx, img_emb.shape[1])[:, 1:]
            loss = nn.cross_entropy(logits.reshape(-1, logits.shape[-1]), targets.flatten(), IGNORE)
        else:
            logits = self.lm_head(x[:, [-1], :])  # sampling needs the last position only
            loss = None
        return logits, loss

    def generate(
        self, idx: Int[Tensor, "B T"], images: Float[Tensor, "B 3 H W"], n_new: int, top_k: int = 5
    ) -> Int[Tensor, "B T+n_new"]:
        for _ in range(n_new):
            logits, _loss = self(idx, images)
            logits = logits[:, -1, :]
            v, _ix = ht.topk(logits, min(top_k, logits.shape[-1]))
            logits[logits < v[:, [-1]]] = -float("inf")
            idx = ht.concat((idx, ht.random.categorical(logits)[:, None]), axis=1)
        return idx


def main() -> None:
    ht.random.seed(1337)
    model_args = {"block_size": 29, "vocab_size": 61, "n_layer": 2, "n_head": 4, "n_embd": 28}
    model = VLM(VLMConfig(patch_size=5, n_vision=13, bias=True, **model_args))
    model.freeze().unfreeze("projector")  # stage 1: align the projector alone
    images = ht.random.normal((3, 3, 20, 50))
    idx = ht.random.randint(0, 61, (3, 9))
    for b, i in enumerate([0, 4, 2]):
        idx[b, i] = IMAGE_TOKEN
    optimizer = ht.optim.AdamW(3e-3, betas=(0.9, 0.95))
    for it in range(3):
        loss, grads = ht.value_and_grad(lambda m: m(idx, images, train=True)[1])(model)
        optimizer.step(model, grads)
        print(f"iter {it}: loss {loss.item():.4f}")
    assert model.generate(idx, images, 6).shape == (3, 15)


if __name__ == "__main__":
    main()
