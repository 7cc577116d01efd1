"""An RNN-transducer with its loss and greedy search, in the style of an audio toolkit."""

from jaxtyping import Float, Int

import hesper_typed as ht
from hesper_typed import Tensor, nn

_State = tuple[Float[Tensor, "num_layers B hidden_dim"], Float[Tensor, "num_layers B hidden_dim"]]


class _TimeReduction(nn.Module):
    r"""Stacks every ``stride`` frames into one, and drops those left over."""

    def __init__(self, stride: int) -> None:
        super().__init__()
        self.stride = stride

    def __call__(
        self, input: Float[Tensor, "B T D"], lengths: Int[Tensor, "B"]
    ) -> tuple[Float[Tensor, "B T//stride D*stride"], Int[Tensor, "B"]]:
        B, T, D = input.shape
        num_frames = T - (T % self.stride)
        input = input[:, :num_frames, :]
        output = input.reshape(B, num_frames // self.stride, D * self.stride)
        return output, lengths // self.stride


class _Transcriber(nn.Module):
    def __init__(self, *, input_dim: int, hidden_dim: int, output_dim: int, stride: int) -> None:
        super().__init__()
        self.time_reduction = _TimeReduction(stride)
        self.lstm = nn.LSTM(input_dim * stride, hidden_dim, batch_first=True, bidirectional=True)
        self.output_linear = nn.Linear(2 * hidden_dim, output_dim)
        self.layer_norm = nn.LayerNorm(output_dim)

    def __call__(
        self, input: Float[Tensor, "B T input_dim"], lengths: Int[Tensor, "B"]
    ) -> tuple[Float[Tensor, "B T_out output_dim"], Int[Tensor, "B"]]:
        reduced, reduced_lengths = self.time_reduction(input, lengths)
        lstm_out, _ = self.lstm(reduced)
        return self.layer_norm(self.output_linear(lstm_out)), reduced_lengths


class _Predictor(nn.Module):
    def __init__(
        self, num_symbols: int, output_dim: int, embedding_dim: int, hidden_dim: int, num_layers=1
    ) -> None:
        super().__init__()
        self.embedding = nn.Embedding(num_symbols, embedding_dim)
        self.lstm = nn.LSTM(embedding_dim, hidden_dim, num_layers=num_layers)
        self.linear = nn.Linear(hidden_dim, output_dim)

    def __call__(
        self, input: Int[Tensor, "B U"], state: _State | None = None
    ) -> tuple[Float[Tensor, "B U output_dim"], _State]:
        lstm_out, state_out = self.lstm(self.embedding(input), state)
        return self.linear(lstm_out), state_out


class _Joiner(nn.Module):
    def __init__(self, input_dim: int, output_dim: int, activation: str = "relu") -> None:
        super().__init__()
        self.linear = nn.Linear(input_dim, output_dim, bias=True)
        if activation not in ("relu", "tanh"):
            raise ValueError(f"Unsupported activation {activation}")
        self.activation = nn.relu if activation == "relu" else ht.tanh

    def __call__(
        self, source_encodings: Float[Tensor, "B T D"], target_encodings: Float[Tensor, "B U D"]
    ) -> Float[Tensor, "B T U output_dim"]:
        joint_encodings = ht.expand_dims(source_encodings, 2) + ht.expand_dims(target_encodings, 1)
        return self.linear(self.activation(joint_encodings))


class RNNT(nn.Module):
    def __init__(self, transcriber: _Transcriber, predictor: _Predictor, joiner: _Joiner) -> None:
        super().__init__()
        self.transcriber = transcriber
        self.predictor = predictor
        self.joiner = joiner

    def __call__(
        self, sources: Float[Tensor, "B T D"], lengths: Int[Tensor, "B"], prev: Int[Tensor, "B U"]
    ) -> tuple[Float[Tensor, "B T_out U num_symbols"], Int[Tensor, "B"]]:
        source_encodings, lengths = self.transcriber(input=sources, lengths=lengths)
        target_encodings, _ = self.predictor(input=prev)
        return self.joiner(source_encodings, target_encodings), lengths


def rnnt_loss(
    logits: Float[Tensor, "B T U+1 V"],
    targets: Int[Tensor, "B U"],
    logit_lengths: Int[Tensor, "B"],
    target_lengths: Int[Tensor, "B"],
    blank: int = 0,
) -> Float[Tensor, ""]:
    B, T, U1, _ = logits.shape
    log_probs = nn.log_softmax(logits, axis=-1)
    skip = log_probs[..., blank]
    index = ht.broadcast_to(targets[:, None, :, None], (B, T, U1 - 1, 1))
    emit = ht.take_along_axis(log_probs[:, :, :-1], index, axis=3).squeeze(3)
    alphas = [ht.pad(emit[:, 0].cumsum(axis=1), ((0, 0), (1, 0)))]
    for t in range(1, T):
        from_below = alphas[-1] + skip[:, t - 1]
        row = [from_below[:, 0]]
        for u in range(1, U1):
            row.append(ht.logaddexp(from_below[:, u], row[-1] + emit[:, t, u - 1]))
        alphas.append(ht.stack(row, axis=1))
    final = ht.stack(alphas, axis=1) + skip
    return -final[ht.arange(B), logit_lengths - 1, target_lengths].mean()


def main() -> None:
    ht.random.seed(0)
    num_symbols, encoding_dim, blank = 17, 13, 0
    model = RNNT(
        _Transcriber(input_dim=10, hidden_dim=9, output_dim=encoding_dim, stride=4),
        _Predictor(num_symbols, encoding_dim, embedding_dim=8, hidden_dim=11, num_layers=2),
        _Joiner(encoding_dim, num_symbols, activation="tanh"),
    )
    features, feature_lengths = ht.random.normal((3, 30, 10)), ht.asarray([30, 22, 17])
    targets, target_lengths = ht.random.randint(1, num_symbols, (3, 5)), ht.asarray([5, 2, 4])

    def _step(model: RNNT) -> Float[Tensor, ""]:
        prepended_targets = ht.zeros((targets.shape[0], targets.shape[1] + 1), dtype=targets.dtype)
        prepended_targets[:, 1:] = targets
        output, src_lengths = model(features, feature_lengths, prepended_targets)
        return rnnt_loss(output, targets, src_lengths, target_lengths, blank=blank)

    loss, grads = ht.value_and_grad(_step)(model)
    ht.optim.Adam(5e-3).step(model, ht.optim.clip_grad_norm(grads, 10.0))
    assert _step(model).item() < loss.item()

    enc_out, _ = model.transcriber(features[:1], feature_lengths[:1])
    pred_out, state = model.predictor(ht.asarray([[blank]]))
    tokens = []
    for t in range(enc_out.shape[1]):
        token = int(model.joiner(enc_out[:, t : t + 1], pred_out)[0, 0, 0].argmax())
        if token != blank:
            tokens.append(token)
            pred_out, state = model.predictor(ht.asarray([[token]]), state)
    print(f"hypothesis: {tokens}")


if __name__ == "__main__":
    main()
