"""How many kernels a transformer block takes, fused and unfused."""

import hesper_typed as ht
from benchmarks.race import Settings
from benchmarks.report import Report, figure
from hesper_typed import Tensor, nn


class Block(nn.Module):
    """A pre-norm transformer block, as a user would write it."""

    def __init__(self, d: int, heads: int) -> None:
        self.heads = heads
        self.attention_norm, self.mlp_norm = nn.LayerNorm(d), nn.LayerNorm(d)
        self.qkv, self.out = nn.Linear(d, 3 * d), nn.Linear(d, d)
        self.up, self.down = nn.Linear(d, 4 * d), nn.Linear(4 * d, d)
        ht.eval(*self.parameters().values())

    def __call__(self, x: Tensor) -> Tensor:
        b, t, d = x.shape
        q, k, v = (
            part.reshape(b, t, self.heads, d // self.heads).swapaxes(1, 2)
            for part in ht.split(self.qkv(self.attention_norm(x)), 3, axis=-1)
        )
        x = x + self.out(nn.attention(q, k, v, causal=True).swapaxes(1, 2).reshape(b, t, d))
        return x + self.down(nn.gelu(self.up(self.mlp_norm(x))))


def kernels_per_block(settings: Settings) -> Report:
    report = Report(
        "A pre-norm transformer block on 128 tokens of 768", ["", "kernels", "MB moved"]
    )
    block, x = Block(768, 12), ht.TensorDesc((1, 128, 768), ht.float32)
    for name, fuse in (("fused", True), ("unfused", False)):
        trace = ht.trace(block, x, fuse=fuse)
        report.rows.append([name, str(len(trace.kernels)), figure(int(trace.bytes) / 1e6)])
    return report
