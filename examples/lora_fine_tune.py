"""Fine-tunes SmolLM2 on a text file with LoRA. Run again, it goes on from its last checkpoint."""

import argparse
from pathlib import Path

from jaxtyping import Float, Int

import hesper_typed as ht
from hesper_typed import Tensor, models, nn, optim

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
RANK, ALPHA, RATE, DECAY, MICRO_BATCHES = 8, 16.0, 1e-3, 0.1, 2


def prepare(name: str) -> tuple[models.LanguageModel, optim.AdamW]:
    """Trains adapters on the queries and values, and the last norm without decay."""
    model = nn.LoRA.apply(models.load(name), "q_proj", "v_proj", rank=RANK, alpha=ALPHA)
    groups = [optim.Group(".norm", weight_decay=0.0)]
    return model.unfreeze("norm"), optim.AdamW(RATE, weight_decay=DECAY, groups=groups)


def loss(model: models.LanguageModel, windows: Int[Tensor, "b t"]) -> Float[Tensor, ""]:
    return nn.cross_entropy(model(windows[:, :-1]), windows[:, 1:])


loss_and_gradients = ht.jit(ht.value_and_grad(loss))


def random_windows(tokens: Int[Tensor, " n"], b: int, t: int) -> Int[Tensor, "b t"]:
    return tokens[ht.random.randint(0, len(tokens) - t + 1, (b, 1)) + ht.arange(t)]


def train(name: str, text: str, folder: Path, steps: int, b: int, t: int) -> list[float]:
    """Trains until step `steps`, and returns the losses of the steps that it took."""
    ht.random.seed(0)
    encoded = models.load_tokenizer(name).encode(text)
    if len(encoded) <= t:
        raise ValueError(f"the text has {len(encoded)} tokens, and needs more than {t}")
    tokens = ht.asarray(encoded).expect("n")
    model, optimizer = prepare(name)
    folder.mkdir(parents=True, exist_ok=True)
    if (checkpoint := folder / "checkpoint.safetensors").exists():
        ht.load_checkpoint(checkpoint, model, optimizer)
    losses = []
    for step in range(optimizer.steps + 1, steps + 1):
        batches = [random_windows(tokens, b, t + 1) for _ in range(MICRO_BATCHES)]
        value, grads = optim.accumulate(loss_and_gradients, model, batches)
        optimizer.step(model, optim.clip_grad_norm(grads, 1.0))
        losses.append(value.item())
        print(f"step {step}: loss {losses[-1]:.4f}", flush=True)
        if step % 10 == 0 or step == steps:
            ht.save_checkpoint(checkpoint, model, optimizer, trained_only=True)
    ht.save_adapter(folder / "adapter.safetensors", model)
    return losses


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="a UTF-8 file")
    parser.add_argument("--model", default=NAME, help="a name or a folder, of Llama's family")
    parser.add_argument("--folder", type=Path, default=Path("lora"), help="for the results")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--batch", type=int, default=2, help="windows in each micro-batch")
    parser.add_argument("--context", type=int, default=64, help="tokens in each window")
    given = parser.parse_args()
    try:
        if min(given.steps, given.batch, given.context) < 1:
            raise ValueError("--steps, --batch and --context must be positive")
        text = given.text.read_text(encoding="utf-8-sig")
        train(given.model, text, given.folder, given.steps, given.batch, given.context)
    except (OSError, ValueError) as error:
        parser.exit(1, f"{error}\n")
