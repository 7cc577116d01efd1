"""A GRU translator with additive attention and beam search, sized by module-level constants."""

import random

from jaxtyping import Bool, Float, Int

import hesper_typed as ht
from hesper_typed import Tensor, nn

PAD_IDX, SOS_IDX, EOS_IDX = 0, 1, 2
INPUT_DIM = 23
OUTPUT_DIM = 19
EMB_DIM = 6
ENC_HID_DIM = 5
DEC_HID_DIM = 11


class Encoder(nn.Module):
    def __init__(self, input_dim, emb_dim, enc_hid_dim, dec_hid_dim):
        super().__init__()
        self.embedding = nn.Embedding(input_dim, emb_dim, padding_idx=PAD_IDX)
        self.rnn = nn.GRU(emb_dim, enc_hid_dim, num_layers=2, bidirectional=True, batch_first=True)
        self.fc = nn.Linear(enc_hid_dim * 2, dec_hid_dim)

    def __call__(
        self, src: Int[Tensor, "batch src_len"]
    ) -> tuple[Float[Tensor, "batch src_len enc"], Float[Tensor, "batch dec"]]:
        outputs, hidden = self.rnn(self.embedding(src))
        # hidden = [n layers * n directions, batch size, enc hid dim]
        hidden = ht.tanh(self.fc(ht.concat((hidden[-2, :, :], hidden[-1, :, :]), axis=1)))
        return outputs, hidden


class Attention(nn.Module):
    def __init__(self, enc_hid_dim, dec_hid_dim):
        super().__init__()
        self.attn = nn.Linear((enc_hid_dim * 2) + dec_hid_dim, dec_hid_dim)
        self.v = nn.Linear(dec_hid_dim, 1, bias=False)

    def __call__(
        self,
        hidden: Float[Tensor, "batch dec"],
        encoder_outputs: Float[Tensor, "batch src_len enc"],
        mask: Bool[Tensor, "batch src_len"],
    ) -> Float[Tensor, "batch src_len"]:
        src_len = encoder_outputs.shape[1]
        hidden = ht.tile(ht.expand_dims(hidden, 1), (1, src_len, 1))
        energy = ht.tanh(self.attn(ht.concat((hidden, encoder_outputs), axis=2)))
        return nn.softmax(ht.where(mask, self.v(energy).squeeze(2), -1e10), axis=1)


class Decoder(nn.Module):
    def __init__(self, output_dim, emb_dim, enc_hid_dim, dec_hid_dim, attention):
        super().__init__()
        self.output_dim = output_dim
        self.attention = attention
        self.embedding = nn.Embedding(output_dim, emb_dim)
        self.rnn = nn.GRU((enc_hid_dim * 2) + emb_dim, dec_hid_dim, batch_first=True)
        self.fc_out = nn.Linear((enc_hid_dim * 2) + dec_hid_dim + emb_dim, output_dim)

    def __call__(self, input, hidden, encoder_outputs, mask):
        input = input[:, None]
        embedded = self.embedding(input)
        a = self.attention(hidden, encoder_outputs, mask)[:, None, :]
        weighted = a @ encoder_outputs  # [batch size, 1, enc hid dim * 2]
        output, hidden = self.rnn(ht.concat((embedded, weighted), axis=2), hidden[None])
        features = [t.squeeze(1) for t in (output, weighted, embedded)]
        return self.fc_out(ht.concat(features, axis=1)), hidden.squeeze(0), a.squeeze(1)


class Seq2Seq(nn.Module):
    def __init__(self, encoder: Encoder, decoder: Decoder):
        super().__init__()
        self.encoder = encoder
        self.decoder = decoder

    def __call__(
        self,
        src: Int[Tensor, "batch src_len"],
        trg: Int[Tensor, "batch trg_len"],
        teacher_forcing_ratio: float = 0.5,
    ) -> Float[Tensor, "trg_len batch vocab"]:
        batch_size, trg_len = trg.shape
        outputs = ht.zeros((trg_len, batch_size, self.decoder.output_dim))
        encoder_outputs, hidden = self.encoder(src)
        input = trg[:, 0]
        for t in range(1, trg_len):
            output, hidden, _ = self.decoder(input, hidden, encoder_outputs, src != PAD_IDX)
            outputs[t] = output
            input = trg[:, t] if random.random() < teacher_forcing_ratio else output.argmax(1)
        return outputs


def beam_search(
    model: Seq2Seq, sentence: Int[Tensor, " src_len"], beam_size: int = 4, max_len: int = 6
) -> Int[Tensor, " out_len"]:
    memory, hidden = model.encoder(sentence[None])
    seqs = ht.full((1, 1), SOS_IDX)
    scores = ht.zeros(1)
    for _ in range(max_len):
        live = seqs.shape[0]
        mask = ht.ones((live, len(sentence)), dtype=ht.bool)
        logits, hidden, _ = model.decoder(seqs[:, -1], hidden, ht.repeat(memory, live, 0), mask)
        vocab = logits.shape[-1]
        scores, flat = ht.topk((scores[:, None] + nn.log_softmax(logits)).reshape(-1), beam_size)
        parents, tokens = flat // vocab, flat % vocab
        seqs = ht.concat([seqs[parents], tokens[:, None]], axis=1)
        hidden = hidden[parents]
        if (tokens == EOS_IDX).all():
            break
    return seqs[scores.argmax().item(), 1:]


def main():
    attn = Attention(ENC_HID_DIM, DEC_HID_DIM)
    enc = Encoder(INPUT_DIM, EMB_DIM, ENC_HID_DIM, DEC_HID_DIM)
    dec = Decoder(OUTPUT_DIM, EMB_DIM, ENC_HID_DIM, DEC_HID_DIM, attn)
    model = Seq2Seq(enc, dec)

    src = ht.random.randint(3, INPUT_DIM, (3, 9))
    src[1, 6:] = PAD_IDX
    trg = ht.random.randint(3, OUTPUT_DIM, (3, 7))
    output = model(src, trg)
    output = output[1:].reshape(-1, output.shape[-1])
    loss = nn.cross_entropy(output, trg.T[1:].reshape(-1), ignore_index=PAD_IDX)
    print(loss.item(), beam_search(model.eval(), src[0]).tolist())


if __name__ == "__main__":
    main()
