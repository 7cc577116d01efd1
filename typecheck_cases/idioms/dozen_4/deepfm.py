"""A DeepFM click-through recommender on made-up data, written as a student's coursework script."""

import numpy as np

import hesper_typed as ht
from hesper_typed import Tensor, nn

CONFIG = {
    "fields": {"user": 23, "item": 31, "genre": 6, "weekday": 7},
    "num_dense": 3,
    "embed_size": 5,
    "hidden": [19, 9],
    "dropout": 0.1,
    "lr": 0.02,
}
BATCH_SIZE = 26
EPOCHS = 4


def make_data(n):
    rng = np.random.default_rng(0)
    sparse = np.stack([rng.integers(0, size, n) for size in CONFIG["fields"].values()], axis=1)
    dense = rng.normal(size=(n, CONFIG["num_dense"]))
    clicked = dense[:, 0] + (sparse[:, 2] % 2) > 0.5
    return ht.asarray(sparse), ht.asarray(dense), ht.asarray(clicked).astype(ht.float32)


class FM(nn.Module):
    def __call__(self, v: Tensor) -> Tensor:
        # v is (batch, fields, embed). Sum over all pairs without a double loop.
        square_of_sum = ht.sum(v, axis=1) ** 2
        sum_of_square = ht.sum(v**2, axis=1)
        return 0.5 * ht.sum(square_of_sum - sum_of_square, axis=1, keepdims=True)


class DeepFM(nn.Module):
    def __init__(self, config):
        super().__init__()
        sizes = list(config["fields"].values())
        k = config["embed_size"]
        self.num_fields = len(sizes)

        # first order part: one big table, so every field needs an offset
        self._offsets = ht.asarray(np.cumsum([0, *sizes[:-1]]))
        self.linear_sparse = nn.Embedding(sum(sizes), 1)
        self.linear_sparse.weight = ht.zeros((sum(sizes), 1))
        self.linear_dense = nn.Linear(config["num_dense"], 1)

        # second order part
        self.embeddings = {}
        for name, size in config["fields"].items():
            self.embeddings[name] = nn.Embedding(size, k)
            self.embeddings[name].weight *= 0.05  # the default is far too big here
        self.fm = FM()

        # deep part
        layers = []
        input_size = self.num_fields * k + config["num_dense"]
        for h in config["hidden"]:
            layers.append(nn.Linear(input_size, h))
            layers.append(nn.BatchNorm1d(h))
            layers.append(nn.relu)
            layers.append(nn.Dropout(config["dropout"]))
            input_size = h
        layers.append(nn.Linear(input_size, 1))
        self.dnn = nn.Sequential(*layers)

    def embed(self, x_sparse):
        embs = []
        for i, table in enumerate(self.embeddings.values()):
            embs.append(table(x_sparse[:, i]))
        return ht.stack(embs, axis=1)

    def __call__(self, x_sparse: Tensor, x_dense: Tensor) -> Tensor:
        first = self.linear_sparse(x_sparse + self._offsets).sum(1) + self.linear_dense(x_dense)
        v = self.embed(x_sparse)
        second = self.fm(v)
        deep_in = ht.concat([v.reshape(len(v), -1), x_dense], axis=1)
        out = first + second + self.dnn(deep_in)
        return out.squeeze(1)


def get_loss(model: DeepFM, xs: Tensor, xd: Tensor, y: Tensor) -> Tensor:
    l2 = sum((table.weight**2).sum() for table in model.embeddings.values())
    return nn.binary_cross_entropy(model(xs, xd), y) + 1e-4 * l2


def auc(scores: Tensor, y: Tensor) -> float:
    # chance that a clicked row scores above a row that was not clicked
    pos = scores[y == 1]
    neg = scores[y == 0]
    return (pos[:, None] > neg[None, :]).mean().item()


def recommend(model: DeepFM, user_row: Tensor, user_dense: Tensor, num_items: int, k: int = 3):
    candidates = ht.tile(user_row, (num_items, 1))
    candidates[:, 1] = ht.arange(num_items)
    scores = nn.sigmoid(model(candidates, ht.tile(user_dense, (num_items, 1))))
    _, best = ht.topk(scores, k)
    return best.tolist()


def main():
    ht.random.seed(0)
    X_sparse, X_dense, y = make_data(150)
    n_train = int(0.8 * len(y))
    model = DeepFM(CONFIG)
    opt = ht.optim.Adam(CONFIG["lr"])

    for epoch in range(EPOCHS):
        perm = ht.random.permutation(n_train)
        total = 0
        for i in range(0, n_train, BATCH_SIZE):
            idx = perm[i : i + BATCH_SIZE]
            loss, grads = ht.value_and_grad(get_loss)(model, X_sparse[idx], X_dense[idx], y[idx])
            opt.step(model, grads)
            total += loss.item() * len(idx)
        print("epoch", epoch + 1, "loss", round(total / n_train, 4))

    model.eval()
    test_auc = auc(model(X_sparse[n_train:], X_dense[n_train:]), y[n_train:])
    print("test AUC:", test_auc)
    print("top items:", recommend(model, X_sparse[0], X_dense[0], CONFIG["fields"]["item"]))
    assert test_auc > 0.6


if __name__ == "__main__":
    main()
