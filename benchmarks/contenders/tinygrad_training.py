"""The example's model and step in tinygrad, from the same weights."""

from benchmarks.contenders import Prepared
from benchmarks.contenders.tinygrad_webgpu import Device, Tensor, TinyJit, describe
from benchmarks.training import RATE

__all__ = ["describe", "prepare"]


def prepare(workload):
    from tinygrad import Context
    from tinygrad.nn.optim import AdamW

    w = {name: Tensor(x.numpy()).realize() for name, x in workload.model().parameters().items()}
    optimizer = AdamW(list(w.values()), RATE, weight_decay=0.01)
    windows = Tensor(workload.windows()).realize()

    def linear(name, x):
        return x.linear(w[f"{name}.weight"].T, w[f"{name}.bias"])

    def norm(name, x):
        return x.layernorm() * w[f"{name}.weight"] + w[f"{name}.bias"]

    @TinyJit
    def step(windows):
        x = w["tokens.weight"][windows[:, :-1]] + w["positions.weight"]
        for block in (f"blocks.{number}" for number in range(workload.layers)):
            qkv = linear(f"{block}.qkv", norm(f"{block}.attention_norm", x))
            heads = qkv.unflatten(-1, (3, workload.heads, -1)).permute(2, 0, 3, 1, 4)
            y = heads[0].scaled_dot_product_attention(heads[1], heads[2], is_causal=True)
            x = x + linear(f"{block}.out", y.transpose(1, 2).flatten(2))
            hidden = linear(f"{block}.up", norm(f"{block}.mlp_norm", x))
            x = x + linear(f"{block}.down", hidden.gelu())
        loss = linear("head", norm("norm", x)).sparse_categorical_crossentropy(windows[:, 1:])
        optimizer.zero_grad()
        loss.backward()
        length = Tensor.stack(*(x.grad.square().sum() for x in w.values())).sum().sqrt()
        factor = (1 / (length + 1e-6)).minimum(1).contiguous()
        for x in w.values():
            x.grad = x.grad * factor
        return loss.realize(*optimizer.schedule_step())

    def run():
        with Context(TRAINING=1):
            loss = step(windows).item()
        Device["WEBGPU"].synchronize()
        return loss

    return Prepared(run, float, warm_ups=4)
