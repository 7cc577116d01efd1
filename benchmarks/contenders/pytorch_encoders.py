"""The twins of `hesper_encoders.py`, in PyTorch's eager mode on the CPU with fused attention."""

import torch
from torch import nn
from torch.nn import functional

from benchmarks import encoders
from benchmarks.contenders import Prepared, pytorch_cpu

describe = pytorch_cpu.describe


class Block(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.heads = config.heads
        self.query, self.key, self.value, self.out = (
            nn.Linear(config.d, config.d) for _ in range(4)
        )
        self.up, self.down = nn.Linear(config.d, config.hidden), nn.Linear(config.hidden, config.d)
        self.first_norm, self.second_norm = nn.LayerNorm(config.d), nn.LayerNorm(config.d)

    def attend(self, x, mask=None, causal=False):
        b, t, d = x.shape
        q, k, v = (
            project(x).reshape(b, t, self.heads, d // self.heads).transpose(1, 2)
            for project in (self.query, self.key, self.value)
        )
        y = functional.scaled_dot_product_attention(q, k, v, attn_mask=mask, is_causal=causal)
        return self.out(y.transpose(1, 2).reshape(b, t, d))

    def feed_forward(self, x):
        return self.down(functional.gelu(self.up(x)))


class Bert(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.tokens = nn.Embedding(config.vocab, config.d)
        self.positions = nn.Embedding(config.length, config.d)
        self.norm = nn.LayerNorm(config.d)
        self.blocks = nn.ModuleList(Block(config) for _ in range(config.layers))

    def forward(self, tokens, mask):
        x = self.norm(self.tokens(tokens) + self.positions(torch.arange(tokens.shape[1])))
        for block in self.blocks:
            x = block.first_norm(x + block.attend(x, mask[:, None, None]))
            x = block.second_norm(x + block.feed_forward(x))
        weights = mask[..., None].to(x.dtype)
        return (x * weights).sum(1) / weights.sum(1)


class VisionTransformer(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.patches = nn.Conv2d(3, config.d, config.patch, stride=config.patch)
        self.class_token = nn.Parameter(torch.zeros(1, 1, config.d))
        self.positions = nn.Parameter(torch.zeros(config.length, config.d))
        self.blocks = nn.ModuleList(Block(config) for _ in range(config.layers))
        self.norm = nn.LayerNorm(config.d)
        self.head = nn.Linear(config.d, config.classes)

    def forward(self, images):
        patches = self.patches(images).flatten(2).transpose(1, 2)
        x = torch.cat([self.class_token.expand(len(images), -1, -1), patches], 1) + self.positions
        for block in self.blocks:
            x = x + block.attend(block.first_norm(x))
            x = x + block.feed_forward(block.second_norm(x))
        return self.head(self.norm(x)[:, 0])


class Prefill(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.tokens = nn.Embedding(config.vocab, config.d)
        self.positions = nn.Embedding(config.length, config.d)
        self.blocks = nn.ModuleList(Block(config) for _ in range(config.layers))
        self.norm = nn.LayerNorm(config.d)

    def forward(self, tokens):
        x = self.tokens(tokens) + self.positions(torch.arange(tokens.shape[1]))
        for block in self.blocks:
            x = x + block.attend(block.first_norm(x), causal=True)
            x = x + block.feed_forward(block.second_norm(x))
        return self.norm(x[:, -1]) @ self.tokens.weight.T


class BasicBlock(nn.Module):
    def __init__(self, before, after):
        super().__init__()
        stride = after // before
        self.first = normalised_convolution(before, after, 3, stride)
        self.second = normalised_convolution(after, after, 3, 1)
        self.shortcut = normalised_convolution(before, after, 1, stride) if stride > 1 else None

    def forward(self, x):
        y = self.second(functional.relu(self.first(x)))
        return functional.relu(y + (self.shortcut(x) if self.shortcut else x))


class ResNet(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.stem = normalised_convolution(3, config.widths[0], 7, 2)
        self.blocks = nn.Sequential(*(BasicBlock(*widths) for widths in config.blocks))
        self.head = nn.Linear(config.widths[-1], config.classes)

    def forward(self, images):
        x = functional.max_pool2d(functional.relu(self.stem(images)), 3, stride=2, padding=1)
        return self.head(self.blocks(x).mean((2, 3)))


def normalised_convolution(before, after, size, stride):
    convolution = nn.Conv2d(before, after, size, stride=stride, padding=size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(after))


MODELS = {
    encoders.Bert: Bert,
    encoders.VisionTransformer: VisionTransformer,
    encoders.Prefill: Prefill,
    encoders.ResNet: ResNet,
}


def build(encoder):
    model = MODELS[type(encoder)](encoder)
    shapes = {name: tuple(x.shape) for name, x in model.state_dict().items() if x.ndim}
    weights = encoders.random_weights(shapes)
    model.load_state_dict({name: torch.from_numpy(x) for name, x in weights.items()})
    return model.eval()


def prepare(encoder):
    model, inputs = build(encoder), [torch.from_numpy(array) for array in encoder.inputs()]
    return Prepared(torch.inference_mode()(lambda: model(*inputs)), torch.Tensor.numpy)
