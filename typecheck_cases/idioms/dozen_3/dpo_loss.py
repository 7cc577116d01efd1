"""Direct preference optimisation in the manner of TRL, on a nanoGPT policy, with dict batches."""

import copy
from collections import defaultdict
from dataclasses import dataclass

from jaxtyping import Float, Int

import hesper_typed as ht
from hesper_typed import Tensor, nn

LABEL_PAD = -100


class GPTConfig:
    block_size = 16
    vocab_size = 23
    n_head = 2
    n_embd = 10

    def __init__(self, **kwargs):
        for k, v in kwargs.items():
            setattr(self, k, v)


@dataclass
class DPOConfig:
    beta: float = 0.1
    label_smoothing: float = 0.0
    loss_type: str = "sigmoid"


class Policy(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.n_head = config.n_head
        self.wte = nn.Embedding(config.vocab_size, config.n_embd)
        self.wpe = nn.Embedding(config.block_size, config.n_embd)
        self.c_attn = nn.Linear(config.n_embd, 3 * config.n_embd)
        self.lm_head = nn.Linear(config.n_embd, config.vocab_size, bias=False)
        self.lm_head.weight = self.wte.weight
        size = config.block_size
        self._bias = ht.tril(ht.ones((size, size))).reshape(1, 1, size, size)

    def __call__(self, idx, attention_mask=None):
        x = self.wte(idx) + self.wpe(ht.arange(0, idx.shape[1]))
        B, T, C = x.shape
        q, k, v = ht.split(self.c_attn(nn.layer_norm(x)), 3, axis=2)
        q = q.reshape(B, T, self.n_head, C // self.n_head).swapaxes(1, 2)  # (B, nh, T, hs)
        k = k.reshape(B, T, self.n_head, C // self.n_head).swapaxes(1, 2)
        v = v.reshape(B, T, self.n_head, C // self.n_head).swapaxes(1, 2)
        att = (q @ k.swapaxes(-2, -1)) * k.shape[-1] ** -0.5
        att = ht.where(self._bias[:, :, :T, :T] == 0, float("-inf"), att)
        if attention_mask is not None:
            att += (1.0 - attention_mask[:, None, None, :].astype(att.dtype)) * -1e9
        x = x + (nn.softmax(att, axis=-1) @ v).swapaxes(1, 2).reshape(B, T, C)
        return self.lm_head(nn.layer_norm(x))


def pad_to_length(tensor: Tensor, length: int, pad_value: int, dim: int = -1) -> Tensor:
    if tensor.shape[dim] >= length:
        return tensor
    pad_size = list(tensor.shape)
    pad_size[dim] = length - tensor.shape[dim]
    return ht.concat([tensor, pad_value * ht.ones(pad_size, dtype=tensor.dtype)], axis=dim)


def concatenated_inputs(batch: dict[str, Tensor]) -> dict[str, Tensor]:
    max_length = max(batch["chosen_input_ids"].shape[1], batch["rejected_input_ids"].shape[1])
    joined = {}
    for key in ("input_ids", "labels"):
        pad_value = LABEL_PAD if key == "labels" else 0
        sides = [batch[f"{side}_{key}"] for side in ("chosen", "rejected")]
        joined[key] = ht.concat([pad_to_length(t, max_length, pad_value) for t in sides], axis=0)
    return joined


def get_batch_logps(
    logits: Float[Tensor, "batch seq vocab"],
    labels: Int[Tensor, "batch seq"],
    average: bool = False,
) -> Float[Tensor, " batch"]:
    assert logits.shape[:-1] == labels.shape
    labels = labels[:, 1:].copy()
    logits = logits[:, :-1, :]
    loss_mask = labels != LABEL_PAD
    labels[labels == LABEL_PAD] = 0
    per_token = ht.take_along_axis(nn.log_softmax(logits, -1), labels[:, :, None], 2).squeeze(2)
    total = (per_token * loss_mask).sum(-1)
    return total / loss_mask.sum(-1).astype(total.dtype) if average else total


class DPOTrainer:
    def __init__(self, model: Policy, args: DPOConfig):
        self.model, self.args = model, args
        self.ref_model = copy.deepcopy(model).freeze().eval()
        self.optimizer = ht.optim.AdamW(1e-3)
        self.metrics: dict[str, list[float]] = defaultdict(list)

    def concatenated_forward(self, model: nn.Module, batch: dict[str, Tensor]):
        joined = concatenated_inputs(batch)
        len_chosen = batch["chosen_labels"].shape[0]
        logits = model(joined["input_ids"], attention_mask=joined["input_ids"] != 0)
        logps = get_batch_logps(logits, joined["labels"], average=self.args.loss_type == "ipo")
        return logps[:len_chosen], logps[len_chosen:]

    def dpo_loss(self, margin: Float[Tensor, " pairs"]) -> Float[Tensor, " pairs"]:
        beta, eps = self.args.beta, self.args.label_smoothing
        if self.args.loss_type == "sigmoid":
            losses = nn.softplus(-beta * margin) * (1 - eps) + nn.softplus(beta * margin) * eps
        elif self.args.loss_type == "ipo":
            losses = (margin - 1 / (2 * beta)) ** 2
        else:
            both = ht.concat((nn.sigmoid(-beta * margin), 1 - nn.sigmoid(beta * margin)), 0)
            losses = both.reshape(2, -1).mean(0)
        return losses

    def compute_loss(self, model: Policy, batch: dict[str, Tensor]):
        chosen, rejected = self.concatenated_forward(model, batch)
        ref_chosen, ref_rejected = self.concatenated_forward(self.ref_model, batch)
        margin = (chosen - ref_chosen) - (rejected - ref_rejected)
        stats = {"margin": margin, "accuracy": (margin > 0).astype(ht.float32)}
        return self.dpo_loss(margin).mean(), stats

    def training_step(self, batch: dict[str, Tensor]) -> float:
        (loss, stats), grads = ht.value_and_grad(self.compute_loss, has_aux=True)(self.model, batch)
        self.optimizer.step(self.model, ht.optim.clip_grad_norm(grads, 1.0))
        for name, value in stats.items():
            self.metrics[name].append(value.mean().item())
        return loss.item()


def main():
    batch = {}
    for side, length in {"chosen": 9, "rejected": 7}.items():
        ids = ht.random.randint(1, 19, (3, length))
        batch[f"{side}_input_ids"] = ids
        batch[f"{side}_labels"] = ht.where(ht.arange(length) < 4, LABEL_PAD, ids)
    for loss_type in ("sigmoid", "ipo", "paired"):
        trainer = DPOTrainer(Policy(GPTConfig(vocab_size=19)), DPOConfig(loss_type=loss_type))
        print(loss_type, trainer.training_step(batch), dict(trainer.metrics))


if __name__ == "__main__":
    main()
