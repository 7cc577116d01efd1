"""A recurrent translator with additive attention, teacher forcing and beam search."""

from jaxtyping import Bool, Float, Int

import hesper_typed as ht
from hesper_typed import Tensor, nn

PAD, START = 0, 1


class Encoder(nn.Module):
    def __init__(self, vocab: int, emb: int, hidden: int) -> None:
        self.embedding = nn.Embedding(vocab, emb)
        self.rnn = nn.GRU(emb, hidden, bidirectional=True)
        self.bridge = nn.Linear(hidden * 2, hidden)

    def __call__(
        self, source: Int[Tensor, "b s"]
    ) -> tuple[Float[Tensor, "b s 2*hidden"], Float[Tensor, "b hidden"]]:
        outputs, last = self.rnn(self.embedding(source))
        return outputs, ht.tanh(self.bridge(ht.concat((last[-2], last[-1]), axis=1)))


class Decoder(nn.Module):
    def __init__(self, vocab: int, emb: int, hidden: int) -> None:
        self.embedding = nn.Embedding(vocab, emb)
        self.energy = nn.Linear(3 * hidden, hidden)
        self.v = nn.Linear(hidden, 1, bias=False)
        self.rnn = nn.GRU(2 * hidden + emb, hidden)
        self.out = nn.Linear(3 * hidden + emb, vocab)

    def __call__(
        self,
        word: Int[Tensor, " b"],
        state: Float[Tensor, "b hidden"],
        memory: Float[Tensor, "b s 2*hidden"],
        mask: Bool[Tensor, "b s"],
    ) -> tuple[Float[Tensor, "b vocab"], Float[Tensor, "b hidden"]]:
        embedded = self.embedding(word[:, None])
        repeated = ht.tile(state[:, None], (1, memory.shape[1], 1))
        scores = self.v(ht.tanh(self.energy(ht.concat((repeated, memory), axis=2)))).squeeze(2)
        context = nn.softmax(ht.where(mask, scores, -1e9), axis=1)[:, None] @ memory
        output, last = self.rnn(ht.concat((embedded, context), axis=2), state[None])
        features = ht.concat([part.squeeze(1) for part in (output, context, embedded)], axis=1)
        return self.out(features), last[0]


class Translator(nn.Module):
    def __init__(self, source_vocab: int, vocab: int, emb: int, hidden: int) -> None:
        self.vocab = vocab
        self.encoder = Encoder(source_vocab, emb, hidden)
        self.decoder = Decoder(vocab, emb, hidden)

    def __call__(
        self, source: Int[Tensor, "b s"], target: Int[Tensor, "b t"]
    ) -> Float[Tensor, "b t-1 vocab"]:
        b, t = target.shape
        memory, state = self.encoder(source)
        logits = ht.zeros((b, t - 1, self.vocab))
        for step in range(t - 1):
            prediction, state = self.decoder(target[:, step], state, memory, source != PAD)
            logits[:, step] = prediction
        return logits

    def beam_search(self, source: Int[Tensor, " s"], beams: int, steps: int) -> list[int]:
        memory, state = self.encoder(source[None])
        words = ht.full((1, 1), START)
        scores = ht.zeros((1,))
        while words.shape[1] <= steps:
            alive = len(words)
            mask = ht.broadcast_to(source != PAD, (alive, len(source)))
            logits, state = self.decoder(
                words[:, -1], state, ht.repeat(memory, alive, axis=0), mask
            )
            scores, best = ht.topk((scores[:, None] + nn.log_softmax(logits)).flatten(), beams)
            parents = best // self.vocab
            words = ht.concat([words[parents], (best % self.vocab)[:, None]], axis=1)
            state = state[parents]
        return [int(word) for word in words[0, 1:]]


def main() -> None:
    model = Translator(source_vocab=9, vocab=11, emb=4, hidden=5)
    source, target = ht.random.randint(1, 9, (2, 3)), ht.random.randint(1, 11, (2, 4))
    assert nn.cross_entropy(model(source, target), target[:, 1:], ignore_index=PAD).item() > 0
    assert len(model.beam_search(source[0], beams=3, steps=2)) == 2


if __name__ == "__main__":
    main()
