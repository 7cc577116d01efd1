"""A word-level LSTM language model with tied weights, in the style of PyTorch's examples."""

import argparse
import math

import hesper_typed as ht
from hesper_typed import Tensor, nn

parser = argparse.ArgumentParser(description="LSTM language model")
parser.add_argument("--emsize", type=int, default=10, help="size of word embeddings")
parser.add_argument("--nhid", type=int, default=17, help="hidden units per layer")
parser.add_argument("--nlayers", type=int, default=2, help="number of layers")
parser.add_argument("--batch_size", type=int, default=3)
parser.add_argument("--bptt", type=int, default=7, help="sequence length")
parser.add_argument("--lr", type=float, default=2.0)
parser.add_argument("--clip", type=float, default=0.25)
parser.add_argument("--dropout", type=float, default=0.1)


class LockedDropout(nn.Module):
    """Drops the same features at every time step."""

    def __init__(self, p: float):
        super().__init__()
        self.p = p

    def __call__(self, x: Tensor) -> Tensor:
        if not self.training or not self.p:
            return x
        keep = ht.random.uniform((x.shape[0], 1, x.shape[2])) >= self.p
        return x * keep / (1 - self.p)


class RNNModel(nn.Module):
    """An encoder, a recurrent core, and a decoder that can share the encoder's matrix."""

    def __init__(self, ntoken, ninp, nhid, nlayers, dropout=0.5, tie_weights=False):
        super().__init__()
        self.ntoken = ntoken
        self.nhid = nhid
        self.nlayers = nlayers
        self.drop = LockedDropout(dropout)
        self.encoder = nn.Embedding(ntoken, ninp)
        self.rnn = nn.LSTM(ninp, nhid, nlayers, dropout=dropout)
        self.bottleneck = nn.Linear(nhid, ninp, bias=False) if nhid != ninp else None
        self.decoder = nn.Linear(ninp, ntoken)
        if tie_weights:
            self.decoder.weight = self.encoder.weight
        self.init_weights()

    def init_weights(self, initrange: float = 0.1) -> None:
        for weight in (self.encoder.weight, self.decoder.weight):
            weight[...] = ht.random.uniform(weight.shape, -initrange, initrange)

    def init_hidden(self, bsz: int) -> tuple[Tensor, Tensor]:
        return ht.zeros((self.nlayers, bsz, self.nhid)), ht.zeros((self.nlayers, bsz, self.nhid))

    def __call__(
        self, input: Tensor, hidden: tuple[Tensor, Tensor]
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        emb = self.drop(self.encoder(input))
        output, hidden = self.rnn(emb, hidden)
        output = self.drop(output)
        if self.bottleneck is not None:
            output = self.bottleneck(output)
        decoded = self.decoder(output).reshape(-1, self.ntoken)
        return nn.log_softmax(decoded, axis=1), hidden


def batchify(data: Tensor, bsz: int) -> Tensor:
    nbatch = data.shape[0] // bsz
    data = data[: nbatch * bsz]
    return data.reshape(bsz, -1)


def get_batch(source: Tensor, i: int, bptt: int) -> tuple[Tensor, Tensor]:
    seq_len = min(bptt, source.shape[1] - 1 - i)
    data = source[:, i : i + seq_len]
    target = source[:, i + 1 : i + 1 + seq_len].reshape(-1)
    return data, target


def repackage_hidden(h):
    if isinstance(h, Tensor):
        return ht.stop_gradient(h)
    return tuple(repackage_hidden(v) for v in h)


def criterion(model: RNNModel, data: Tensor, targets: Tensor, hidden):
    output, hidden = model(data, hidden)
    return -output[ht.arange(len(targets)), targets].mean(), hidden


def evaluate(model: RNNModel, source: Tensor, args: argparse.Namespace) -> float:
    model.eval()
    total_loss = 0.0
    hidden = model.init_hidden(source.shape[0])
    for i in range(0, source.shape[1] - 1, args.bptt):
        data, targets = get_batch(source, i, args.bptt)
        loss, hidden = criterion(model, data, targets, hidden)
        total_loss += data.shape[1] * loss.item()
    return total_loss / (source.shape[1] - 1)


def generate(model: RNNModel, words: int, temperature: float = 1.0) -> list[int]:
    hidden = model.init_hidden(1)
    input = ht.random.randint(0, model.ntoken, (1, 1))
    generated = []
    for _ in range(words):
        output, hidden = model(input, hidden)
        word_idx = ht.random.categorical(output.squeeze() / temperature)
        input = word_idx.reshape(1, 1)
        generated.append(int(word_idx))
    return generated


def main():
    args = parser.parse_args([])
    ht.random.seed(1111)
    ntokens = 29
    train_data = batchify(ht.arange(80) ** 2 % 13, args.batch_size)
    model = RNNModel(ntokens, args.emsize, args.nhid, args.nlayers, args.dropout, tie_weights=True)
    optimizer = ht.optim.SGD(args.lr)
    before = evaluate(model, train_data, args)

    model.train()
    hidden = model.init_hidden(args.batch_size)
    for i in range(0, train_data.shape[1] - 1, args.bptt):
        data, targets = get_batch(train_data, i, args.bptt)
        hidden = repackage_hidden(hidden)
        grads, hidden = ht.grad(criterion, has_aux=True)(model, data, targets, hidden)
        optimizer.step(model, ht.optim.clip_grad_norm(grads, args.clip))

    after = evaluate(model, train_data, args)
    assert after < before
    assert model.decoder.weight is model.encoder.weight
    print(f"| ppl {math.exp(before):6.2f} -> {math.exp(after):6.2f} |", generate(model, 5))


if __name__ == "__main__":
    main()
