"""RWKV's time and channel mixing as a research script: a global namespace and capital sizes."""

import types

import numpy as np

import hesper_typed as ht
from hesper_typed import nn

args = types.SimpleNamespace()
args.n_layer = 2
args.n_embd = 14
args.head_size = 6
args.dim_att = 18
args.dim_ffn = int(args.n_embd * 3.5) // 8 * 8
args.vocab_size = 29

LORA_DIM = 4


def time_shift(x, last=None):
    if last is None:
        return ht.pad(x, ((0, 0), (1, 0), (0, 0)))[:, :-1]
    return ht.concat((last[:, None, :], x[:, :-1, :]), axis=1)


def run_wkv(B, T, C, H, r, k, v, w, u, s):
    N = C // H
    r = r.reshape(B, T, H, 1, N)
    k = k.reshape(B, T, H, N, 1)
    v = v.reshape(B, T, H, 1, N)
    w = ht.exp(-ht.exp(w)).reshape(B, T, H, N, 1)
    out = ht.zeros((B, T, H, N))
    for t in range(T):
        kv = k[:, t] @ v[:, t]
        out[:, t] = (r[:, t] @ (u[..., None] * kv + s)).squeeze(-2)
        s = kv + w[:, t] * s
    return out.reshape(B, T, C), s


class RWKV_TimeMix(nn.Module):
    def __init__(self, args, layer_id):
        super().__init__()
        self.head_size = args.head_size
        self.n_head = args.dim_att // self.head_size
        ratio = 1.0 - layer_id / args.n_layer
        ddd = ht.ones((1, 1, args.n_embd))
        for i in range(args.n_embd):
            ddd[0, 0, i] = i / args.n_embd
        self.maa_x = 1.0 - ddd**ratio
        self.maa_w1 = ht.zeros((args.n_embd, LORA_DIM * 5))
        self.maa_w2 = ht.random.uniform((5, LORA_DIM, args.n_embd), -0.01, 0.01)
        decay = [-6 + 5 * (n / (args.dim_att - 1)) ** 0.7 for n in range(args.dim_att)]
        self.time_decay = ht.asarray(decay).reshape(1, 1, args.dim_att)
        self.time_faaaa = ht.linspace(ratio, 0, args.dim_att).reshape(self.n_head, self.head_size)
        for name in ("decay", "receptance", "key", "value", "gate"):
            setattr(self, name, nn.Linear(args.n_embd, args.dim_att, bias=False))
        self.output = nn.Linear(args.dim_att, args.n_embd, bias=False)
        self.ln_x = nn.GroupNorm(self.n_head, args.dim_att, eps=64e-5)

    def __call__(self, x, last=None, s=None):
        B, T, C = x.shape
        H, N = self.n_head, self.head_size
        xx = time_shift(x, last) - x
        xxx = ht.tanh((x + xx * self.maa_x) @ self.maa_w1).reshape(B * T, 5, -1).swapaxes(0, 1)
        xxx = (xxx @ self.maa_w2).reshape(5, B, T, C)
        xw, xk, xv, xr, xg = [x + xx * (self.maa_x + m) for m in xxx]
        r, k, v = self.receptance(xr), self.key(xk), self.value(xv)
        w = self.time_decay + self.decay(xw)
        if s is None:
            s = ht.zeros((B, H, N, N))
        x, s = run_wkv(B, T, H * N, H, r, k, v, w, self.time_faaaa, s)
        x = self.ln_x(x.reshape(B * T, -1)).reshape(B, T, -1)
        return self.output(x * nn.silu(self.gate(xg))), s


class RWKV_ChannelMix(nn.Module):
    def __init__(self, args):
        super().__init__()
        ramp = np.arange(args.n_embd, dtype=np.float32) / args.n_embd
        self.mix_k = ht.asarray(ramp[None, None])
        self.mix_r = ht.asarray(np.sqrt(ramp))
        self.key = nn.Linear(args.n_embd, args.dim_ffn, bias=False)
        self.receptance = nn.Linear(args.n_embd, args.n_embd, bias=False)
        self.value = nn.Linear(args.dim_ffn, args.n_embd, bias=False)

    def __call__(self, x, last=None):
        xx = time_shift(x, last)
        k = nn.relu(self.key(x * self.mix_k + xx * (1 - self.mix_k))) ** 2
        return nn.sigmoid(self.receptance(x * self.mix_r + xx * (1 - self.mix_r))) * self.value(k)


class RWKV(nn.Module):
    def __init__(self):
        super().__init__()
        self.emb = nn.Embedding(args.vocab_size, args.n_embd)
        self.att = [RWKV_TimeMix(args, i) for i in range(args.n_layer)]
        self.ffn = [RWKV_ChannelMix(args) for _ in range(args.n_layer)]
        self.ln = [nn.LayerNorm(args.n_embd) for _ in range(2 * args.n_layer + 1)]
        self.head = nn.Linear(args.n_embd, args.vocab_size, bias=False)

    def __call__(self, idx, state=None):
        # three entries a layer: the attention's last input, its matrix, the ffn's last input
        state = list(state or [None] * args.n_layer * 3)
        x = self.emb(idx)
        for i in range(args.n_layer):
            h = self.ln[2 * i](x)
            dx, state[i * 3 + 1] = self.att[i](h, state[i * 3], state[i * 3 + 1])
            state[i * 3] = h[:, -1]
            x = x + dx
            h = self.ln[2 * i + 1](x)
            x = x + self.ffn[i](h, state[i * 3 + 2])
            state[i * 3 + 2] = h[:, -1]
        return self.head(self.ln[-1](x)), state


def main():
    model = RWKV()
    idx = ht.asarray([[3, 1, 4, 1, 5, 9, 26], [2, 7, 18, 28, 1, 8, 2]])
    whole, _ = model(idx)
    out, state = model(idx[:, :4])
    for t in range(4, 7):
        out, state = model(idx[:, t : t + 1], state)
    assert ht.allclose(out[:, 0], whole[:, -1], atol=1e-3)
    print(nn.cross_entropy(whole[:, :-1].reshape(-1, args.vocab_size), idx[:, 1:].reshape(-1)))


if __name__ == "__main__":
    main()
