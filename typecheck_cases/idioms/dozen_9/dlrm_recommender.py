"""A DLRM click-through recommender, in the style of OpenAI's scripts with flat hyperparameters."""

import argparse
import itertools

import numpy as np
from jaxtyping import Float, Int

import hesper_typed as ht
from hesper_typed import Tensor, nn


def model_defaults():
    return {"n_dense": 13, "n_embd": 6, "tables": "31-17-43-23", "bot": "19", "top": "29-9"}


def create_argparser():
    parser = argparse.ArgumentParser()
    for k, v in {"lr": 0.1, "n_batch": 11, "n_iter": 3, **model_defaults()}.items():
        parser.add_argument(f"--{k}", default=v, type=type(v))
    return parser


def parse_sizes(s):
    return [int(n) for n in s.split("-")]


def mlp(sizes, activation=nn.relu, output_activation=None):
    layers = []
    for j, (n_in, n_out) in enumerate(itertools.pairwise(sizes)):
        act = activation if j < len(sizes) - 2 else output_activation
        layers += [nn.Linear(n_in, n_out), act or nn.Identity()]
    return nn.Sequential(*layers)


def mean_flat(x: Float[Tensor, "n_batch ..."]) -> Float[Tensor, "n_batch"]:
    """Take the mean over every axis but the first."""
    return x.mean(axis=tuple(range(1, len(x.shape))))


class EmbeddingBag(nn.Module):
    """
    Sum the embeddings in bags of differing sizes.

    :param n_vocab: the number of rows in the table.
    :param n_embd: the width of each row.
    """

    def __init__(self, n_vocab: int, n_embd: int):
        super().__init__()
        bound = np.sqrt(1 / n_vocab)
        w = np.random.uniform(-bound, bound, size=(n_vocab, n_embd)).astype(np.float32)
        self.w = ht.asarray(w)

    def __call__(
        self, ids: Int[Tensor, "n_ids"], offsets: Int[Tensor, "n_batch"]
    ) -> Float[Tensor, "n_batch n_embd"]:
        bag = ht.searchsorted(offsets, ht.arange(len(ids)), side="right") - 1
        out = ht.zeros((len(offsets), self.w.shape[1]), dtype=self.w.dtype)
        return ht.index_add(out, bag, self.w[ids])


class DLRM(nn.Module):
    def __init__(self, H, interaction="dot"):
        super().__init__()
        self.H = H
        self.interaction = interaction
        self.tables = [EmbeddingBag(n, H.n_embd) for n in parse_sizes(H.tables)]
        self.bot = mlp([H.n_dense, *parse_sizes(H.bot), H.n_embd], output_activation=nn.relu)
        n_feat = len(self.tables) + 1
        if interaction == "dot":
            n_top = H.n_embd + n_feat * (n_feat - 1) // 2
        elif interaction == "cat":
            n_top = n_feat * H.n_embd
        else:
            raise NotImplementedError(f"unknown interaction: {interaction}")
        self.top = mlp([n_top, *parse_sizes(H.top), 1])

    def interact(
        self, x: Float[Tensor, "n_batch n_embd"], embs: list[Float[Tensor, "n_batch n_embd"]]
    ) -> Float[Tensor, "n_batch n_top"]:
        h = ht.concat([x, *embs], axis=1)
        if self.interaction == "cat":
            return h
        bs, width = x.shape
        h = h.reshape([bs, -1, width])
        z = h @ h.transpose(0, 2, 1)
        _, ni, nj = z.shape
        assert ni == nj == len(embs) + 1
        li = ht.asarray([i for i in range(ni) for _ in range(i)])
        lj = ht.asarray([j for i in range(nj) for j in range(i)])
        return ht.concat([x, z[:, li, lj]], axis=1)

    def __call__(
        self,
        dense: Float[Tensor, "n_batch n_dense"],
        ids: list[Int[Tensor, "_"]],
        offsets: Int[Tensor, "n_table n_batch"],
    ) -> Float[Tensor, "n_batch 1"]:
        x = self.bot(ht.log1p(dense))
        embs = [table(i, o) for table, i, o in zip(self.tables, ids, offsets, strict=True)]
        return self.top(self.interact(x, embs))


def load_data(H):
    while True:
        ids, offsets = [], []
        for n_vocab in parse_sizes(H.tables):
            counts = np.random.randint(1, 4, size=H.n_batch)
            ids.append(ht.random.randint(0, n_vocab, (int(counts.sum()),)))
            offsets.append(np.cumsum(counts) - counts)
        dense = ht.random.uniform([H.n_batch, H.n_dense], high=50.0)
        clicks = (dense[:, :1] > 25.0).astype(ht.float32)
        yield clicks, {"dense": dense, "ids": ids, "offsets": ht.asarray(np.stack(offsets))}


def training_losses(model: DLRM, clicks: Float[Tensor, "n_batch 1"], model_kwargs: dict):
    logits = model(**model_kwargs)
    assert logits.shape == clicks.shape
    terms = {}
    terms["bce"] = mean_flat(nn.binary_cross_entropy(logits, clicks, reduction="none"))
    terms["acc"] = mean_flat(((logits > 0) == (clicks > 0.5)).astype(ht.float32))
    return terms["bce"].mean(), terms


def main() -> None:
    H = create_argparser().parse_args([])
    np.random.seed(0)
    data = load_data(H)
    for interaction in ["dot", "cat"]:
        model = DLRM(H, interaction=interaction)
        opt = ht.optim.SGD(H.lr)
        for step in range(H.n_iter):
            clicks, cond = next(data)
            grads, terms = ht.grad(training_losses, has_aux=True)(model, clicks, cond)
            opt.step(model, grads)
            print(interaction, step, {k: round(v.mean().item(), 3) for k, v in terms.items()})


if __name__ == "__main__":
    main()
