"""A Tacotron 2 decoder with location-sensitive attention, in the style of NVIDIA's speech code."""

from itertools import pairwise
from types import SimpleNamespace

import hesper_typed as ht
from hesper_typed import Tensor, nn


def get_mask_from_lengths(lengths: Tensor, max_len: int) -> Tensor:
    return ht.arange(max_len) < lengths[:, None]


class LSTMCell(nn.Module):
    def __init__(self, input_dim: int, hidden_dim: int):
        super().__init__()
        self.gates = nn.Linear(input_dim + hidden_dim, 4 * hidden_dim)

    def __call__(self, x: Tensor, state: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        hidden, cell = state
        i, f, g, o = ht.split(self.gates(ht.concat((x, hidden), -1)), 4, axis=-1)
        cell = nn.sigmoid(f) * cell + nn.sigmoid(i) * ht.tanh(g)
        return nn.sigmoid(o) * ht.tanh(cell), cell


class Prenet(nn.Module):
    def __init__(self, in_dim: int, sizes: list[int]):
        super().__init__()
        self.layers = [nn.Linear(a, b, bias=False) for a, b in pairwise([in_dim, *sizes])]

    def __call__(self, x: Tensor) -> Tensor:
        for linear in self.layers:
            x = nn.dropout(nn.relu(linear(x)), p=0.5, training=True)  # also on at inference
        return x


class LocationSensitiveAttention(nn.Module):
    def __init__(self, rnn_dim: int, memory_dim: int, attn_dim: int, n_filters: int, kernel: int):
        super().__init__()
        self.query_layer = nn.Linear(rnn_dim, attn_dim, bias=False)
        self.memory_layer = nn.Linear(memory_dim, attn_dim, bias=False)
        self.location_conv = nn.Conv1d(2, n_filters, kernel, padding=int((kernel - 1) / 2))
        self.location_dense = nn.Linear(n_filters, attn_dim, bias=False)
        self.v = nn.Linear(attn_dim, 1, bias=False)

    def __call__(
        self, query: Tensor, memory: Tensor, keys: Tensor, weights_cat: Tensor, mask: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """query: (B, rnn_dim), keys: (B, T_in, attn_dim), weights_cat: (B, 2, T_in)."""
        processed_query = self.query_layer(ht.expand_dims(query, 1))
        location = self.location_dense(self.location_conv(weights_cat).swapaxes(1, 2))
        energies = self.v(ht.tanh(processed_query + location + keys)).squeeze(-1)
        if mask is not None:
            energies = ht.where(mask, energies, -float("inf"))
        weights = nn.softmax(energies, axis=1)
        context = ht.expand_dims(weights, 1) @ memory
        return context.squeeze(1), weights


class Decoder(nn.Module):
    def __init__(self, hp: SimpleNamespace):
        super().__init__()
        self.n_mels = hp.n_mels
        self.n_frames_per_step = hp.n_frames_per_step
        self.attn_rnn_dim = hp.attn_rnn_dim
        self.dec_rnn_dim = hp.dec_rnn_dim
        self.prenet = Prenet(hp.n_mels * hp.n_frames_per_step, [hp.prenet_dim, hp.prenet_dim])
        self.attention_rnn = LSTMCell(hp.prenet_dim + hp.encoder_dim, hp.attn_rnn_dim)
        self.attention = LocationSensitiveAttention(
            hp.attn_rnn_dim, hp.encoder_dim, hp.attn_dim, hp.location_filters, hp.location_kernel
        )
        self.decoder_rnn = LSTMCell(hp.attn_rnn_dim + hp.encoder_dim, hp.dec_rnn_dim)
        self.mel_proj = nn.Linear(hp.dec_rnn_dim + hp.encoder_dim, hp.n_mels * hp.n_frames_per_step)
        self.gate_layer = nn.Linear(hp.dec_rnn_dim + hp.encoder_dim, 1)

    def initialize_states(self, memory):
        B, MAX_TIME, encoder_dim = memory.shape
        return {
            "attention": (ht.zeros((B, self.attn_rnn_dim)), ht.zeros((B, self.attn_rnn_dim))),
            "decoder": (ht.zeros((B, self.dec_rnn_dim)), ht.zeros((B, self.dec_rnn_dim))),
            "weights": ht.zeros((B, MAX_TIME)),
            "weights_cum": ht.zeros((B, MAX_TIME)),
            "context": ht.zeros((B, encoder_dim)),
            "keys": self.attention.memory_layer(memory),
        }

    def decode(self, frame: Tensor, memory: Tensor, mask: Tensor, s: dict) -> tuple[Tensor, Tensor]:
        s["attention"] = self.attention_rnn(ht.concat((frame, s["context"]), -1), s["attention"])
        query = s["attention"][0]
        weights_cat = ht.stack((s["weights"], s["weights_cum"]), axis=1)
        s["context"], s["weights"] = self.attention(query, memory, s["keys"], weights_cat, mask)
        s["weights_cum"] += s["weights"]
        s["decoder"] = self.decoder_rnn(ht.concat((query, s["context"]), -1), s["decoder"])
        features = ht.concat((s["decoder"][0], s["context"]), axis=1)
        return self.mel_proj(features), self.gate_layer(features)

    def __call__(self, memory: Tensor, mels: Tensor, memory_lengths: Tensor):
        # (B, n_mels, T_out) -> (T_out / r, B, r * n_mels)
        frames = mels.swapaxes(1, 2)
        frames = frames.reshape(frames.shape[0], frames.shape[1] // self.n_frames_per_step, -1)
        frames = frames.swapaxes(0, 1)
        frames = self.prenet(ht.concat((ht.zeros_like(frames[:1]), frames[:-1]), axis=0))

        mask = get_mask_from_lengths(memory_lengths, memory.shape[1])
        states = self.initialize_states(memory)
        mel_outputs, gate_outputs, alignments = [], [], []
        for frame in frames:
            mel_output, gate_output = self.decode(frame, memory, mask, states)
            mel_outputs += [mel_output]
            gate_outputs += [gate_output.squeeze(1)]
            alignments += [states["weights"]]

        mel = ht.stack(mel_outputs).swapaxes(0, 1).reshape(memory.shape[0], -1, self.n_mels)
        return mel.swapaxes(1, 2), ht.stack(gate_outputs).T, ht.stack(alignments, axis=1)


def tacotron_loss(model: Decoder, memory: Tensor, mels: Tensor, lengths: Tensor):
    mel_out, gate_out, alignments = model(memory, mels, lengths)
    gate_target = ht.zeros_like(gate_out)
    gate_target[:, -1] = 1.0
    gate_loss = nn.binary_cross_entropy(gate_out.reshape(-1, 1), gate_target.reshape(-1, 1))
    return nn.mse_loss(mel_out, mels) + gate_loss, alignments


def main():
    ht.random.seed(1234)
    hparams = SimpleNamespace(
        n_mels=9,
        n_frames_per_step=2,
        encoder_dim=14,
        prenet_dim=10,
        attn_rnn_dim=15,
        dec_rnn_dim=17,
        attn_dim=8,
        location_filters=4,
        location_kernel=5,
    )
    model = Decoder(hparams)
    memory = ht.random.normal((3, 11, hparams.encoder_dim))
    mels = ht.random.normal((3, hparams.n_mels, 12))
    lengths = ht.asarray([11, 8, 7])
    grads, alignments = ht.grad(tacotron_loss, has_aux=True)(model, memory, mels, lengths)
    ht.optim.Adam(1e-3, weight_decay=1e-6).step(model, ht.optim.clip_grad_norm(grads, 1.0))
    assert alignments.shape == (3, 6, 11)
    assert alignments[2, :, 7:].sum().item() == 0
    print("grad norm", ht.optim.global_norm(grads).item())


if __name__ == "__main__":
    main()
