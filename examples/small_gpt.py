"""Trains a small GPT on the characters of a text file, and lets it write some more."""

import argparse
import codecs
import io
import sys
from dataclasses import dataclass
from pathlib import Path

import loss_curve
from jaxtyping import Float, Int

import hesper_typed as ht
from hesper_typed import Tensor, nn


@dataclass(frozen=True)
class Config:
    vocab: int
    context: int = 64
    d: int = 128
    heads: int = 4
    layers: int = 2


class Block(nn.Module):
    def __init__(self, d: int, heads: int) -> None:
        assert d % heads == 0
        self.heads = heads
        self.attention_norm = nn.LayerNorm(d)
        self.qkv = nn.Linear(d, 3 * d)
        self.out = nn.Linear(d, d)
        self.mlp_norm = nn.LayerNorm(d)
        self.up = nn.Linear(d, 4 * d)
        self.down = nn.Linear(4 * d, d)

    def __call__(self, x: Float[Tensor, "b t d"]) -> Float[Tensor, "b t d"]:
        b, t, d = x.shape
        qkv = self.qkv(self.attention_norm(x)).reshape(b, t, 3, self.heads, d // self.heads)
        q, k, v = ht.unstack(qkv.transpose(2, 0, 3, 1, 4))
        x = x + self.out(nn.attention(q, k, v, causal=True).swapaxes(1, 2).reshape(b, t, d))
        return x + self.down(nn.gelu(self.up(self.mlp_norm(x)), approximate=True))


class GPT(nn.Module):
    def __init__(self, config: Config) -> None:
        self.config = config
        self.tokens = nn.Embedding(config.vocab, config.d)
        self.positions = nn.Embedding(config.context, config.d)
        self.blocks = [Block(config.d, config.heads) for _ in range(config.layers)]
        self.norm = nn.LayerNorm(config.d)
        self.head = nn.Linear(config.d, config.vocab)

    def __call__(self, tokens: Int[Tensor, "b t"]) -> Float[Tensor, "b t vocab"]:
        x = self.tokens(tokens) + self.positions.weight[: tokens.shape[1]]
        for block in self.blocks:
            x = block(x)
        return self.head(self.norm(x))


def loss(model: GPT, windows: Int[Tensor, "b t"]) -> Float[Tensor, ""]:
    return nn.cross_entropy(model(windows[:, :-1]), windows[:, 1:])


@ht.jit
def step(model: GPT, optimizer: ht.optim.AdamW, windows: Int[Tensor, "b t"]) -> Float[Tensor, ""]:
    value, grads = ht.value_and_grad(loss)(model, windows)
    optimizer.step(model, ht.optim.clip_grad_norm(grads, 1.0))
    return value


def random_windows(text: Int[Tensor, "n"], b: int, t: int) -> Int[Tensor, "b t"]:
    return text[ht.random.randint(0, len(text) - t + 1, (b, 1)) + ht.arange(t)]


@ht.jit
def slide(model: GPT, window: Int[Tensor, "b t"]) -> Int[Tensor, "b t"]:
    """Drops the first character, and draws one to follow the last."""
    drawn = ht.random.categorical(model(window)[:, -1])
    return ht.concat([window[:, 1:], drawn[:, None]], axis=1)


def read_text(path: Path) -> str:
    """UTF-8, or UTF-16 with its byte-order mark, with any line ends."""
    with path.open("rb") as file:
        is_wide = file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    try:
        text = path.read_text(encoding="utf-16" if is_wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text, at byte {error.start}") from None
    if "\0" in text:  # As UTF-16 without its mark has.
        raise ValueError(f"{path} is not UTF-8 text: it has zero bytes")
    return text


def main(arguments: argparse.Namespace) -> None:
    if min(arguments.steps, arguments.context, arguments.width) < 1 or arguments.width % 4:
        raise ValueError("--steps, --context and --width must be positive, --width a multiple of 4")
    ht.random.seed(0)
    text = read_text(arguments.text)
    alphabet = sorted(set(text))
    config = Config(len(alphabet), context=arguments.context, d=arguments.width)
    if len(text) <= config.context:
        raise ValueError(f"{arguments.text} needs more than {config.context} characters")
    codes = {character: code for code, character in enumerate(alphabet)}
    encoded = ht.asarray([codes[character] for character in text])

    model = GPT(config)
    optimizer = ht.optim.AdamW(ht.optim.Cosine(3e-3, arguments.steps, arguments.steps // 20))
    if arguments.checkpoint and arguments.checkpoint.exists():
        ht.load_checkpoint(arguments.checkpoint, model, optimizer)

    def one_step() -> float:
        value = step(model, optimizer, random_windows(encoded, 16, config.context + 1))
        if arguments.checkpoint and (
            optimizer.steps % 50 == 0 or optimizer.steps == arguments.steps
        ):
            ht.save_checkpoint(arguments.checkpoint, model, optimizer)
        return value.item()

    loss_curve.run(one_step, range(optimizer.steps, arguments.steps), arguments.plot)
    window = encoded[None, : config.context]
    for _ in range(arguments.write):
        window = slide(model, window)
        print(alphabet[int(window[0, -1])], end="", flush=True)
    print()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument("--context", type=int, default=Config.context)
    parser.add_argument("--width", type=int, default=Config.d, help="a multiple of 4")
    parser.add_argument("--write", type=int, default=300, help="how many characters to write")
    parser.add_argument("--checkpoint", type=Path, help="saved as it trains, and resumed from")
    parser.add_argument("--plot", type=Path, default=Path("gpt-loss.png"))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # The console may lack some of the characters.
    try:
        main(parser.parse_args())
    except (OSError, ValueError) as error:
        sys.exit(str(error))
