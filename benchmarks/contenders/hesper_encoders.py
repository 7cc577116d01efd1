"""A BERT, a vision transformer, a GPT's prefill and a ResNet in this library, under `jit`."""

import hesper_typed as ht
from benchmarks import encoders
from benchmarks.contenders import Prepared, hesper
from hesper_typed import nn

describe = hesper.describe


class Block(nn.Module):
    def __init__(self, config):
        self.heads = config.heads
        self.query, self.key, self.value, self.out = (
            nn.Linear(config.d, config.d) for _ in range(4)
        )
        self.up, self.down = nn.Linear(config.d, config.hidden), nn.Linear(config.hidden, config.d)
        self.first_norm, self.second_norm = nn.LayerNorm(config.d), nn.LayerNorm(config.d)

    def attend(self, x, mask=None, causal=False):
        b, t, d = x.shape
        q, k, v = (
            project(x).reshape(b, t, self.heads, d // self.heads).swapaxes(1, 2)
            for project in (self.query, self.key, self.value)
        )
        return self.out(
            nn.attention(q, k, v, mask=mask, causal=causal).swapaxes(1, 2).reshape(b, t, d)
        )

    def feed_forward(self, x):
        return self.down(nn.gelu(self.up(x)))


class Bert(nn.Module):
    def __init__(self, config):
        self.tokens = nn.Embedding(config.vocab, config.d)
        self.positions = nn.Embedding(config.length, config.d)
        self.norm = nn.LayerNorm(config.d)
        self.blocks = [Block(config) for _ in range(config.layers)]

    def __call__(self, tokens, mask):
        x = self.norm(self.tokens(tokens) + self.positions(ht.arange(tokens.shape[1])))
        for block in self.blocks:
            x = block.first_norm(x + block.attend(x, mask[:, None, None]))
            x = block.second_norm(x + block.feed_forward(x))
        weights = mask[..., None].astype(x.dtype)
        return (x * weights).sum(1) / weights.sum(1)


class VisionTransformer(nn.Module):
    def __init__(self, config):
        self.patches = nn.Conv2d(3, config.d, config.patch, stride=config.patch)
        self.class_token = ht.zeros((1, 1, config.d))
        self.positions = ht.zeros((config.length, config.d))
        self.blocks = [Block(config) for _ in range(config.layers)]
        self.norm = nn.LayerNorm(config.d)
        self.head = nn.Linear(config.d, config.classes)

    def __call__(self, images):
        patches = self.patches(images)
        b, d, *_ = patches.shape
        first = ht.broadcast_to(self.class_token, (b, 1, d))
        x = ht.concat([first, patches.reshape(b, d, -1).swapaxes(1, 2)], axis=1) + self.positions
        for block in self.blocks:
            x = x + block.attend(block.first_norm(x))
            x = x + block.feed_forward(block.second_norm(x))
        return self.head(self.norm(x)[:, 0])


class Prefill(nn.Module):
    def __init__(self, config):
        self.tokens = nn.Embedding(config.vocab, config.d)
        self.positions = nn.Embedding(config.length, config.d)
        self.blocks = [Block(config) for _ in range(config.layers)]
        self.norm = nn.LayerNorm(config.d)

    def __call__(self, tokens):
        x = self.tokens(tokens) + self.positions(ht.arange(tokens.shape[1]))
        for block in self.blocks:
            x = x + block.attend(block.first_norm(x), causal=True)
            x = x + block.feed_forward(block.second_norm(x))
        return self.norm(x[:, -1]) @ self.tokens.weight.T


class BasicBlock(nn.Module):
    def __init__(self, before, after):
        stride = after // before
        self.first = normalised_convolution(before, after, 3, stride)
        self.second = normalised_convolution(after, after, 3, 1)
        self.shortcut = normalised_convolution(before, after, 1, stride) if stride > 1 else None

    def __call__(self, x):
        y = self.second(nn.relu(self.first(x)))
        return nn.relu(y + (self.shortcut(x) if self.shortcut else x))


class ResNet(nn.Module):
    def __init__(self, config):
        self.stem = normalised_convolution(3, config.widths[0], 7, 2)
        self.blocks = nn.Sequential(*(BasicBlock(*widths) for widths in config.blocks))
        self.head = nn.Linear(config.widths[-1], config.classes)

    def __call__(self, images):
        x = nn.max_pool2d(nn.relu(self.stem(images)), 3, stride=2, padding=1)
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
    state = model.state_dict()
    weights = encoders.random_weights({name: x.shape for name, x in state.items() if x.ndim})
    return model.load_state_dict(state | {k: ht.asarray(x) for k, x in weights.items()}).eval()


def prepare(encoder):
    model, inputs = build(encoder), [ht.asarray(array) for array in encoder.inputs()]
    ht.eval(*model.state_dict().values(), *inputs)
    forward = ht.jit(model)

    def run():
        result = forward(*inputs)
        ht.eval(result)
        return result

    return Prepared(run, ht.Tensor.numpy)
