"""A pointer network that learns to sort numbers, in the style of a student's script."""

import numpy as np
from jaxtyping import Bool, Float, Int

import hesper_typed as ht
from hesper_typed import Tensor, nn

# hyperparameters
BATCH_SIZE = 9
SEQ_LEN = 5
EMB_SIZE = 7
HIDDEN_SIZE = 11
ATTN_SIZE = 13
EPOCHS = 4
LR = 0.01


def make_batch(n, length):
    data = np.random.rand(n, length)
    answer = np.argsort(data, axis=1)
    return ht.asarray(data), ht.asarray(answer)


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.emb = nn.Linear(1, EMB_SIZE)
        self.lstm = nn.LSTM(EMB_SIZE, HIDDEN_SIZE, batch_first=True, bidirectional=True)

    def __call__(self, x: Float[Tensor, "batch seq"]):
        embedded = self.emb(x[:, :, None])
        out, (h, c) = self.lstm(embedded)  # out is (batch, seq, 2 * hidden)
        # glue the two directions together for the decoder
        h = ht.concat([h[0], h[1]], axis=1)[None]
        c = ht.concat([c[0], c[1]], axis=1)[None]
        return embedded, out, (h, c)


class Attention(nn.Module):
    def __init__(self, hidden, units):
        super().__init__()
        self.W1 = nn.Linear(hidden, units, bias=False)
        self.W2 = nn.Linear(hidden, units, bias=False)
        self.v = nn.Linear(units, 1, bias=False)

    def __call__(
        self,
        enc_out: Float[Tensor, "batch seq hidden"],
        dec_h: Float[Tensor, "batch hidden"],
        used: Bool[Tensor, "batch seq"],
    ) -> Float[Tensor, "batch seq"]:
        u = ht.tanh(self.W1(enc_out) + ht.expand_dims(self.W2(dec_h), 1))
        u = self.v(u).squeeze(2)
        u[used] = -1e9  # can't point at the same thing twice
        return u


class PointerNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = Encoder()
        self.decoder = nn.LSTM(EMB_SIZE, HIDDEN_SIZE * 2, batch_first=True)
        self.attention = Attention(HIDDEN_SIZE * 2, ATTN_SIZE)
        self.start = ht.random.normal((EMB_SIZE,)) * 0.1

    def __call__(
        self, x: Float[Tensor, "batch seq"], y: Int[Tensor, "batch seq"] | None = None
    ) -> tuple[Float[Tensor, "batch seq seq"], Int[Tensor, "batch seq"]]:
        bs = x.shape[0]
        n = x.shape[1]
        embedded, enc_out, hidden = self.encoder(x)
        dec_in = ht.tile(self.start, (bs, 1))
        used = ht.zeros((bs, n), dtype=ht.bool)

        all_scores = []
        pointers = []
        for t in range(n):
            out, hidden = self.decoder(dec_in.reshape(bs, 1, -1), hidden)
            scores = self.attention(enc_out, out[:, 0, :], used)
            idx = scores.argmax(1)
            all_scores.append(scores)
            pointers.append(idx)
            if y is not None:  # teacher forcing
                idx = y[:, t]
            used[ht.arange(bs), idx] = True
            dec_in = embedded[ht.arange(bs), idx]

        return ht.stack(all_scores, axis=1), ht.stack(pointers).T


def get_loss(model, x, y):
    scores, _ = model(x, y)
    scores = scores.reshape(-1, x.shape[1])
    return nn.cross_entropy(scores, y.flatten())


def accuracy(pred: Int[Tensor, "batch seq"], y: Int[Tensor, "batch seq"]) -> float:
    correct = (pred == y).sum().item()
    return correct / (len(y) * y.shape[1])


def main() -> None:
    np.random.seed(42)
    ht.random.seed(42)
    model = PointerNet()
    optimizer = ht.optim.Adam(lr=LR)

    losses = []
    for epoch in range(EPOCHS):
        x, y = make_batch(BATCH_SIZE, SEQ_LEN)
        loss, grads = ht.value_and_grad(get_loss)(model, x, y)
        optimizer.step(model, grads)
        losses.append(loss.item())
        print("epoch", epoch, "loss", round(losses[-1], 4))

    # try it on longer lists than it was trained on
    x, y = make_batch(3, SEQ_LEN + 1)
    _, pred = model(x)
    print("accuracy:", accuracy(pred, y))
    print("sorted?", x[0][pred[0]].numpy())
    assert sorted(pred[0].tolist()) == list(range(SEQ_LEN + 1))


if __name__ == "__main__":
    main()
