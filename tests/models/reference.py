"""The models of `tiny.py` in plain NumPy. A full test holds this to transformers in turn."""

import numpy as np

from tests.models import tiny


def logits(config, tensors, tokens):
    forward = {"gpt2": _gpt2, "gemma4_text": _gemma4}.get(config["model_type"], _llama)
    return forward(_Weights(config, tensors), config, np.asarray(tokens))


def greedy(config, tensors, prompt, count):
    tokens = list(prompt)
    for _ in range(count):
        tokens.append(int(logits(config, tensors, [tokens])[0, -1].argmax()))
    return tokens[len(prompt) :]


def assert_close(got, want, share=2e-3):
    """Within a share of the largest logit."""
    np.testing.assert_allclose(got, want, rtol=0, atol=share * np.abs(want).max())


class _Weights(dict):
    def __init__(self, config, tensors):
        for name, values in tensors.items():
            self[name.removeprefix("model.").removeprefix("transformer.")] = values
        self.config = config

    def norm(self, name, x):
        """RMSNorm, or nothing if the model has no such layer."""
        if f"{name}.weight" not in self:
            return x
        eps = 1e-6 if name.endswith(".rms_norm") else self.config["rms_norm_eps"]
        return _unit(x, eps) * self[f"{name}.weight"]

    def linear(self, name, x):
        weight = self[f"{name}.weight"]
        if tiny.is_ternary(self.config, name):
            x = self.norm(f"{name}.rms_norm", x)
            step = np.abs(x).max(-1, keepdims=True) / 127
            x, weight = np.round(x / step) * step, self._ternary(name, weight)
        return x @ weight.T + self.get(f"{name}.bias", 0)

    def _ternary(self, name, weight):
        settings = self.config["quantization_config"]
        if settings["quantization_mode"] == "online":
            scale = np.abs(weight).mean()
            return np.round(weight / scale).clip(-1, 1) * scale
        levels = np.concatenate([weight // 4**quarter % 4 - 1.0 for quarter in range(4)])
        scale = self[f"{name}.weight_scale"]
        return levels / scale if settings["linear_class"] == "bitlinear" else levels * scale

    def mlp(self, name, x, activation):
        gated = activation(self.linear(f"{name}.gate_proj", x)) * self.linear(f"{name}.up_proj", x)
        return self.linear(f"{name}.down_proj", self.norm(f"{name}.ffn_sub_norm", gated))

    def head(self, x):
        return self.norm("norm", x) @ self.get("lm_head.weight", self["embed_tokens.weight"]).T


def _unit(x, eps):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + eps)


def _gelu(x):
    return x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3)))


def _heads(x, e):
    return x.reshape(*x.shape[:2], -1, e)


def _rotate(x, base, share=1.0):
    pairs = x.shape[-1] // 2
    frequencies = base ** -(np.arange(pairs) / pairs) * (np.arange(pairs) < share * pairs)
    angles = np.outer(np.arange(x.shape[1]), frequencies)[:, None]
    turned = (x[..., :pairs] + 1j * x[..., pairs:]) * np.exp(1j * angles)
    return np.concatenate([turned.real, turned.imag], -1)


def _attend(q, k, v, scale, window=None):
    t = q.shape[1]
    k, v = (np.repeat(x, q.shape[2] // k.shape[2], axis=2) for x in (k, v))
    allowed = np.tri(t) - np.tri(t, k=-(window or t))
    scores = np.where(allowed, np.einsum("bthe,bshe->bhts", q, k) * scale, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    y = np.einsum("bhts,bshe->bthe", weights / weights.sum(-1, keepdims=True), v)
    return y.reshape(*y.shape[:2], -1)


def _gpt2(w, config, tokens):
    def norm(name, x):
        return _unit(x - x.mean(-1, keepdims=True), 1e-5) * w[f"{name}.weight"] + w[f"{name}.bias"]

    def linear(name, x):
        return x @ w[f"{name}.weight"] + w[f"{name}.bias"]

    e = config["n_embd"] // config["n_head"]
    x = w["wte.weight"][tokens].astype(np.float64) + w["wpe.weight"][: tokens.shape[1]]
    for at in (f"h.{layer}" for layer in range(config["n_layer"])):
        parts = np.split(linear(f"{at}.attn.c_attn", norm(f"{at}.ln_1", x)), 3, -1)
        x = x + linear(f"{at}.attn.c_proj", _attend(*(_heads(part, e) for part in parts), e**-0.5))
        hidden = _gelu(linear(f"{at}.mlp.c_fc", norm(f"{at}.ln_2", x)))
        x = x + linear(f"{at}.mlp.c_proj", hidden)
    return norm("ln_f", x) @ w["wte.weight"].T


def _llama(w, config, tokens):
    e, base = config["head_dim"], config["rope_theta"]
    activations = {"silu": lambda x: x / (1 + np.exp(-x)), "relu2": lambda x: x.clip(0) ** 2}
    x = w["embed_tokens.weight"][tokens].astype(np.float64)
    for at in (f"layers.{layer}" for layer in range(config["num_hidden_layers"])):
        y = w.norm(f"{at}.input_layernorm", x)
        q, k, v = (_heads(w.linear(f"{at}.self_attn.{part}_proj", y), e) for part in "qkv")
        q = _rotate(w.norm(f"{at}.self_attn.q_norm", q), base)
        k = _rotate(w.norm(f"{at}.self_attn.k_norm", k), base)
        y = _attend(q, k, v, e**-0.5, config.get("sliding_window"))
        x = x + w.linear(f"{at}.self_attn.o_proj", w.norm(f"{at}.self_attn.attn_sub_norm", y))
        y = w.norm(f"{at}.post_attention_layernorm", x)
        x = x + w.mlp(f"{at}.mlp", y, activations[config["hidden_act"]])
    return w.head(x)


def _gemma4(w, config, tokens):
    d, extra = config["hidden_size"], config["hidden_size_per_layer_input"]
    x = w["embed_tokens.weight"][tokens].astype(np.float64) * d**0.5
    if extra:
        projected = _heads(w.linear("per_layer_model_projection", x) / d**0.5, extra)
        own = _heads(w["embed_tokens_per_layer.weight"][tokens] * extra**0.5, extra)
        extras = (w.norm("per_layer_projection_norm", projected) + own) / 2**0.5
    latest = {}
    for layer in range(config["num_hidden_layers"]):
        at, (slides, borrows, _, e) = f"layers.{layer}", tiny.gemma4_layer(config, layer)
        rope = (1e4, 1.0) if slides else (1e6, 0.25)
        y, own = w.norm(f"{at}.input_layernorm", x), f"{at}.self_attn"
        q = _rotate(w.norm(f"{own}.q_norm", _heads(w.linear(f"{own}.q_proj", y), e)), *rope)
        if not borrows:
            k = _heads(w.linear(f"{own}.k_proj", y), e)
            v = _heads(w.linear(f"{own}.v_proj", y), e) if f"{own}.v_proj.weight" in w else k
            k = _rotate(w.norm(f"{own}.k_norm", k), *rope)
            latest[slides] = k, _unit(v, config["rms_norm_eps"])
        y = _attend(q, *latest[slides], 1.0, config["sliding_window"] if slides else None)
        x = x + w.norm(f"{at}.post_attention_layernorm", w.linear(f"{own}.o_proj", y))
        y = w.mlp(f"{at}.mlp", w.norm(f"{at}.pre_feedforward_layernorm", x), _gelu)
        x = x + w.norm(f"{at}.post_feedforward_layernorm", y)
        if extra:
            y = _gelu(w.linear(f"{at}.per_layer_input_gate", x)) * extras[:, :, layer]
            y = w.linear(f"{at}.per_layer_projection", y)
            x = x + w.norm(f"{at}.post_per_layer_input_norm", y)
        x = x * w[f"{at}.layer_scalar"]
    cap = config["final_logit_softcapping"]
    return np.tanh(w.head(x) / cap) * cap
