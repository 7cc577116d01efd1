"""A BiLSTM tagger with a linear-chain CRF: full annotations, time first, and NumPy batches."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

import hesper_typed as ht
from hesper_typed import Tensor, nn

TAGS = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]
PAD = 0


class Batch(NamedTuple):
    words: Int[Tensor, "batch time"]
    tags: Int[Tensor, "batch time"]
    lengths: Int[Tensor, " batch"]

    @property
    def mask(self) -> Bool[Tensor, "batch time"]:
        return ht.arange(self.words.shape[1])[None, :] < self.lengths[:, None]


def allowed_transitions(labels: list[str]) -> Bool[np.ndarray, "tags tags"]:
    table = np.ones((len(labels), len(labels)), dtype=bool)
    for i, source in enumerate(labels):
        for j, target in enumerate(labels):
            if target.startswith("I-"):
                table[i, j] = source[2:] == target[2:]
    return table


def collate(examples: list[tuple[list[int], list[int]]]) -> Batch:
    lengths = np.array([len(words) for words, _ in examples])
    words = np.full((len(examples), lengths.max()), PAD)
    tags = np.zeros_like(words)
    for row, (sentence, labels) in enumerate(examples):
        words[row, : len(sentence)] = sentence
        tags[row, : len(labels)] = labels
    return Batch(ht.asarray(words), ht.asarray(tags), ht.asarray(lengths))


class CRF(nn.Module):
    def __init__(self, num_tags: int, constraints: np.ndarray) -> None:
        super().__init__()
        self.start = ht.random.uniform((num_tags,), -0.1, 0.1)
        self.end = ht.random.uniform((num_tags,), -0.1, 0.1)
        self.transitions = ht.random.uniform((num_tags, num_tags), -0.1, 0.1)
        self._allowed = ht.asarray(constraints)

    def path_score(
        self,
        emissions: Float[Tensor, "time batch tags"],
        tags: Int[Tensor, "time batch"],
        mask: Bool[Tensor, "time batch"],
    ) -> Float[Tensor, " batch"]:
        seq_length, batch_size = tags.shape
        rows = ht.arange(batch_size)
        weights = mask.astype(emissions.dtype)
        score = self.start[tags[0]] + emissions[0, rows, tags[0]]
        for i in range(1, seq_length):
            score += self.transitions[tags[i - 1], tags[i]] * weights[i]
            score += emissions[i, rows, tags[i]] * weights[i]
        seq_ends = mask.astype(ht.int32).sum(axis=0) - 1
        return score + self.end[tags[seq_ends, rows]]

    def log_partition(
        self, emissions: Float[Tensor, "time batch tags"], mask: Bool[Tensor, "time batch"]
    ) -> Float[Tensor, " batch"]:
        alpha = self.start + emissions[0]
        for emission, keep in zip(emissions[1:], mask[1:], strict=True):
            inner = ht.expand_dims(alpha, 2) + self.transitions + ht.expand_dims(emission, 1)
            alpha = ht.where(keep[:, None], ht.logsumexp(inner, axis=1), alpha)
        return ht.logsumexp(alpha + self.end, axis=1)

    def viterbi(
        self, emissions: Float[Tensor, "time batch tags"], mask: Bool[Tensor, "time batch"]
    ) -> tuple[Int[Tensor, "batch time"], Float[Tensor, " batch"]]:
        transitions = ht.where(self._allowed, self.transitions, -1e4)
        stay = ht.arange(emissions.shape[-1])
        score = self.start + emissions[0]
        history = []
        for i in range(1, len(emissions)):
            candidates = score[:, :, None] + transitions[None]
            history.append(ht.where(mask[i, :, None], candidates.argmax(axis=1), stay))
            score = ht.where(mask[i, :, None], candidates.max(axis=1) + emissions[i], score)
        score = score + self.end
        path = [score.argmax(axis=1)]
        for pointers in reversed(history):
            path.append(ht.take_along_axis(pointers, path[-1][:, None], axis=1).squeeze(1))
        path.reverse()
        return ht.stack(path, axis=1), score.max(axis=1)


class Tagger(nn.Module):
    def __init__(self, vocab_size: int, labels: list[str], embedding_dim: int, hidden_dim: int):
        super().__init__()
        self.tagset_size = len(labels)
        self.word_embeds = nn.Embedding(vocab_size, embedding_dim, padding_idx=PAD)
        self.lstm = nn.LSTM(embedding_dim, hidden_dim // 2, batch_first=True, bidirectional=True)
        self.hidden2tag = nn.Linear(hidden_dim, self.tagset_size)
        self.crf = CRF(self.tagset_size, allowed_transitions(labels))

    def __call__(self, words: Int[Tensor, "batch time"]) -> Float[Tensor, "time batch tags"]:
        lstm_out, _ = self.lstm(self.word_embeds(words))
        return self.hidden2tag(lstm_out).swapaxes(0, 1)


def neg_log_likelihood(model: Tagger, batch: Batch) -> Float[Tensor, ""]:
    emissions, mask = model(batch.words), batch.mask.T
    gold = model.crf.path_score(emissions, batch.tags.T, mask)
    return (model.crf.log_partition(emissions, mask) - gold).mean()


def main():
    batch = collate(
        [([4, 9, 2, 16, 7, 1], [1, 2, 0, 0, 3, 4]), ([5, 3], [3, 0]), ([8, 8, 11, 6], [0, 1, 2, 0])]
    )
    model = Tagger(17, TAGS, embedding_dim=11, hidden_dim=14)
    loss, grads = ht.value_and_grad(neg_log_likelihood)(model, batch)
    ht.optim.SGD(0.1).step(model, grads)
    paths, scores = model.crf.viterbi(model(batch.words), batch.mask.T)
    accuracy = ((paths == batch.tags) & batch.mask).sum().item() / batch.lengths.sum().item()
    print(loss.item(), accuracy, scores.tolist(), [TAGS[i] for i in paths[0].tolist()])


if __name__ == "__main__":
    main()
