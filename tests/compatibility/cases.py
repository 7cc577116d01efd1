"""What a user of release 0.1.0 may have stored, and a use for each whose result can be compared.

This runs under that release too, so it keeps to the names that were public then.
"""

import tempfile
from collections import deque
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from jaxtyping import Float

import hesper_typed as ht
from hesper_typed import Tensor, gpu, models, nn, optim
from hesper_typed import shader as sh
from tests.models import tiny

NAMESPACES = {
    "ht": ht,
    "ht.random": ht.random,
    "nn": nn,
    "optim": optim,
    "distributed": ht.distributed,
    "shader": sh,
    "gpu": gpu,
    "models": models,
}


def ramp(*shape):
    return ht.asarray(np.sin(np.arange(np.prod(shape), dtype=np.float32)).reshape(shape))


@dataclass(frozen=True)
class Config:
    width: int


class Network(nn.Module):
    def __init__(self, config: Config, classes: int):
        self.body = nn.Sequential(nn.Linear(config.width, 4), ht.tanh, nn.BatchNorm1d(4), nn.gelu)
        self.more = deque([nn.LayerNorm(4)])
        self.parts = SimpleNamespace(head=nn.Linear(4, classes))
        self.scale = ht.ones(classes)
        self.freeze("scale")

    def __call__(self, x: Float[Tensor, "b width"]) -> Float[Tensor, "b classes"]:
        return self.parts.head(self.more[0](self.body(x))) * self.scale


def network():
    return Network(Config(3), 2)


def train(model, optimizer, steps=2):
    """The losses of some steps, and the outputs afterwards."""
    losses = []
    for _ in range(steps):
        loss, gradients = ht.value_and_grad(
            lambda model: nn.cross_entropy(model(ramp(5, 3)), ht.arange(5) % 2)
        )(model)
        optimizer.step(model, gradients)
        losses.append(loss)
    return [losses, model(ramp(5, 3)), optimizer.steps, optimizer.lr]


def trained(optimizer):
    model = network()
    train(model, optimizer)
    return model, optimizer


def use_network(model):
    try:
        model(ramp(5, 4))
    except ht.ShapeError as error:
        mistake = error
    return [[*model.parameters()], "width" in str(mistake), train(model, optim.SGD(0.1))]


def layers():
    """Each with its input."""
    return [
        (nn.Linear(3, 2), ramp(2, 3)),
        (nn.Embedding(4, 2, padding_idx=0), ht.arange(4)),
        (nn.Conv1d(2, 2, 3, padding="same"), ramp(1, 2, 5)),
        (nn.Conv2d(2, 2, 2, padding=1, padding_mode="reflect"), ramp(1, 2, 3, 3)),
        (nn.ConvTranspose1d(2, 1, 2, stride=2), ramp(1, 2, 3)),
        (nn.ConvTranspose2d(2, 1, 2), ramp(1, 2, 2, 2)),
        (nn.BatchNorm2d(2), ramp(2, 2, 2, 2)),
        (nn.GroupNorm(1, 2), ramp(1, 2, 3)),
        (nn.RMSNorm(3).astype(ht.float16), ramp(2, 3).astype(ht.float16)),
        (nn.Dropout(0.3).eval(), ramp(3)),
        (nn.Identity(), ramp(3)),
        (nn.MultiHeadAttention(4, 2), ramp(1, 3, 4)),
        (nn.LSTM(2, 2, 2, bidirectional=True), ramp(1, 2, 2)),
        (nn.GRU(2, 2), ramp(1, 2, 2)),
    ]


SMALL = {"vocab_size": 8, "bos_token_id": 7, "eos_token_id": 7, "num_hidden_layers": 1}
NARROW = SMALL | {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
LONG = {"short_factor": [1, 1, 2, 2], "long_factor": [1, 2, 3, 4], "factor": 2.0}
ARCHITECTURES = {
    "gpt2": tiny.GPT2 | {"vocab_size": 8, "eos_token_id": 7, "n_embd": 8, "n_layer": 1},
    "llama": tiny.LLAMA | NARROW,
    "qwen3_dynamic_rope": tiny.CONFIGS["qwen3"]
    | NARROW
    | {"rope_scaling": {"rope_type": "dynamic", "factor": 2.0}},
    "mistral_long_rope": tiny.CONFIGS["mistral"]
    | NARROW
    | {"rope_scaling": {"rope_type": "longrope", "original_max_position_embeddings": 24} | LONG},
    "bitlinear": tiny.CONFIGS["llama-bitlinear"] | NARROW | {"intermediate_size": 256},
    "bitnet": tiny.CONFIGS["bitnet-online"] | NARROW | {"hidden_act": "relu", "head_dim": 4},
    "gemma4": tiny.GEMMA4
    | NARROW
    | {"num_hidden_layers": 4, "vocab_size_per_layer_input": 8, "hidden_activation": "gelu"},
}


def loaded(config, load=models.load, **options):
    with tempfile.TemporaryDirectory() as folder:
        tiny.write(Path(folder), config)
        return load(folder, **options)


def with_cache(model):
    cache = model.new_cache(1, 8)
    model(ht.asarray([[1, 2]]), cache)
    return model, cache


def use_language_model(stored):
    model, cache = stored
    return [model(ht.asarray([[3]]), cache), list(models.generate(model, [4, 5], 2))]


def use_tokenizer(tokenizer):
    chat = tokenizer.encode_chat([{"role": "user", "content": "the"}])
    return [tokenizer.encode("on the mat"), tokenizer.decode(chat), sorted(tokenizer.stop_tokens)]


@sh.compute(workgroup=4)
def scale_rows(x: sh.Input[sh.f32], out: sh.Output[sh.f32], by: sh.f32) -> None:
    i = sh.global_id().x
    if i < out.size:
        out[i] = x[i] * by + sh.f32(i // x.shape[1])


RAW = """
@group(0) @binding(0) var<storage, read> x: array<f32>;
@group(0) @binding(1) var<storage, read_write> out: array<f32>;
@compute @workgroup_size(6)
fn main(@builtin(global_invocation_id) id: vec3<u32>) { out[id.x] = x[id.x] + 1.0; }
"""


def use_shaders(shaders):
    typed, raw = shaders

    @ht.kernel
    def scaled(x: Float[Tensor, "r c"]) -> Float[Tensor, "r c"]:
        return ht.launch(typed, x, 2.0, threads=x.size)

    @ht.kernel
    def raised(x: Float[Tensor, "r c"]) -> Float[Tensor, "r c"]:
        return ht.launch(raw, x, workgroups=1)

    return [scaled(ramp(2, 3)), raised(ramp(2, 3))]


def raised_by(function, *arguments):
    try:
        function(*arguments)
    except Exception as error:
        return error
    raise AssertionError(f"{function} raised nothing")


def errors():
    return [
        raised_by(ht.matmul, ramp(2, 3), ramp(2, 3)),
        raised_by(ht.bitwise_and, ramp(2), ramp(2)),
        raised_by(ramp(2).__getitem__, 5),
        raised_by(ht.exp, "text"),
        raised_by(nn.Linear(3, 2), ramp(4)),
        raised_by(nn.Linear(3, 2), ht.arange(3)),
        raised_by(lambda: ht.zeros((1 << 20, 1 << 20)).numpy()),
        ht.CompileError("refused", "fn main() {}", 1),
        ht.DeviceError("lost"),
        ht.RetraceWarning("again"),
        ht.distributed.WorkerError("died"),
        sh.KernelError("unsupported"),
    ]


def use_errors(errors):
    kinds = (ht.ShapeError, ht.DTypeError, IndexError, TypeError, ht.DeviceError, Warning)
    return [
        [type(error).__name__, str(error), [isinstance(error, kind) for kind in kinds]]
        for error in errors
    ]


def use_traces(traces):
    return [
        [
            int(trace.flops),
            int(trace.bytes),
            [(k.name, k.name in str(trace)) for k in trace.kernels],
        ]
        for trace in traces
    ]


def records():
    return [
        ht.TensorDesc((2, 3), ht.float16),
        ht.Elements(3) * ht.BytesPerElement(4),
        ht.FlopsPerElement(2),
        ht.finfo(ht.float16),
        ht.iinfo(ht.int32),
        ht.Stats(dispatches=2),
        ht.Device(backend="numpy", name="NumPy"),
        models.Sampler(0.5, top_k=2),
    ]


def double(x):
    return 2 * x


@ht.jit
def triple(x):
    return 3 * x


def same(value):
    return value


CASES = {
    "tensors": (
        lambda: [(abs(ramp(2, 3)) * 9).astype(dtype) for dtype in ht.DType] + [ramp(), ramp(0, 2)],
        lambda tensors: [[x, x.shape, str(x.dtype)] for x in tensors],
    ),
    "quantized": (
        lambda: [ht.quantize(ramp(2, 32)), ht.quantize(ht.round(ramp(1, 256)), "ternary")],
        lambda weights: [[w, ramp(1, w.shape[1]) @ w.T] for w in weights],
    ),
    "module": (network, use_network),
    "jitted_module": (lambda: ht.jit(network()), use_network),
    "jitted_functions": (lambda: [ht.jit(double), triple], lambda fs: [f(ramp(2)) for f in fs]),
    "layers": (layers, lambda pairs: [[layer(x), [*layer.state_dict()]] for layer, x in pairs]),
    "sgd": (
        lambda: trained(optim.SGD(optim.Warmup(0.1, 5), 0.9, nesterov=True)),
        lambda pair: train(*pair),
    ),
    "adam": (lambda: trained(optim.Adam(0.01, eps=1e-3)), lambda pair: train(*pair)),
    "adamw": (
        lambda: trained(optim.AdamW(optim.Cosine(0.01, 9, warmup=1), eps=1e-3)),
        lambda pair: train(*pair),
    ),
    **{
        f"model_{name}": (lambda config=config: with_cache(loaded(config)), use_language_model)
        for name, config in ARCHITECTURES.items()
    },
    "model_q8_0": (
        lambda: with_cache(loaded(tiny.LLAMA | SMALL, quantize="q8_0")),
        use_language_model,
    ),
    "tokenizer": (lambda: loaded(tiny.LLAMA, models.load_tokenizer), use_tokenizer),
    "shaders": (lambda: [scale_rows, sh.wgsl(RAW)], use_shaders),
    "errors": (errors, use_errors),
    "traces": (lambda: [ht.trace(ht.exp, ramp(3)), ht.profile(ht.exp, ramp(3))], use_traces),
    "records": (records, lambda stored: [a == b for a, b in zip(stored, records(), strict=True)]),
    "unique": (lambda: [f(ht.arange(3) // 2) for f in (ht.unique_all, ht.unique_counts)], same),
    "summary": (lambda: network().summary(ramp(5, 3)), repr),
}
"""By file name: what makes the object to pickle, and what uses it once it has been read back."""


def public_definitions():
    """Every public class and function, since a user's module may hold any of them."""
    return {
        f"{prefix}.{name}": getattr(namespace, name)
        for prefix, namespace in NAMESPACES.items()
        for name in namespace.__all__
        if callable(getattr(namespace, name))
    }


def plain(value):
    """`value` as JSON can hold it."""
    if isinstance(value, Tensor):
        return value.tolist()
    return [plain(item) for item in value] if isinstance(value, list | tuple) else value
