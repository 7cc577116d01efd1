"""A decision transformer with a config class and an output dataclass, as at Hugging Face."""

from dataclasses import dataclass

from jaxtyping import Bool, Float, Int

import hesper_typed as ht
from hesper_typed import Tensor, nn

ACT2FN = {"relu": nn.relu, "gelu": nn.gelu}


class PretrainedConfig:
    def __init__(self, **kwargs):
        self.output_hidden_states = kwargs.pop("output_hidden_states", False)
        for key, value in kwargs.items():
            setattr(self, key, value)


class TrajectoryConfig(PretrainedConfig):
    model_type = "trajectory"

    def __init__(self, state_dim=17, act_dim=4, hidden_size=128, n_head=1, n_inner=None, **kwargs):
        self.state_dim = state_dim
        self.act_dim = act_dim
        self.hidden_size = hidden_size
        self.n_head = n_head
        self.n_inner = n_inner
        self.n_layer = kwargs.pop("n_layer", 3)
        self.max_ep_len = kwargs.pop("max_ep_len", 4096)
        self.hidden_act = kwargs.pop("hidden_act", "relu")
        super().__init__(**kwargs)


@dataclass
class TrajectoryOutput:
    state_preds: Float[Tensor, "batch_size seq_length state_dim"]
    action_preds: Float[Tensor, "batch_size seq_length act_dim"]
    hidden_states: tuple[Float[Tensor, "batch_size 3*seq_length hidden_size"], ...] | None = None


class TrajectoryLayer(nn.Module):
    def __init__(self, config: TrajectoryConfig):
        super().__init__()
        inner_dim = config.n_inner if config.n_inner is not None else 4 * config.hidden_size
        self.ln_1 = nn.LayerNorm(config.hidden_size)
        self.attn = nn.MultiHeadAttention(config.hidden_size, config.n_head)
        self.ln_2 = nn.LayerNorm(config.hidden_size)
        self.fc1 = nn.Linear(config.hidden_size, inner_dim)
        self.fc2 = nn.Linear(inner_dim, config.hidden_size)
        self.act = ACT2FN[config.hidden_act]

    def __call__(
        self,
        hidden_states: Float[Tensor, "batch_size num_tokens hidden_size"],
        attention_mask: Bool[Tensor, "batch_size 1 1 num_tokens"] | None = None,
    ) -> tuple[Float[Tensor, "batch_size num_tokens hidden_size"]]:
        residual = hidden_states
        hidden_states = self.attn(self.ln_1(hidden_states), mask=attention_mask, causal=True)
        hidden_states = residual + hidden_states
        residual = hidden_states
        hidden_states = self.fc2(self.act(self.fc1(self.ln_2(hidden_states))))
        return (residual + hidden_states,)


class TrajectoryModel(nn.Module):
    def __init__(self, config: TrajectoryConfig):
        super().__init__()
        self.config = config
        self.hidden_size = config.hidden_size
        self.embed_timestep = nn.Embedding(config.max_ep_len, config.hidden_size)
        self.embed_return = nn.Linear(1, config.hidden_size)
        self.embed_state = nn.Linear(config.state_dim, config.hidden_size)
        self.embed_action = nn.Linear(config.act_dim, config.hidden_size)
        self.embed_ln = nn.LayerNorm(config.hidden_size)
        self.layers = [TrajectoryLayer(config) for _ in range(config.n_layer)]
        self.predict_state = nn.Linear(config.hidden_size, config.state_dim)
        self.predict_action = nn.Sequential(nn.Linear(config.hidden_size, config.act_dim), ht.tanh)

    def __call__(
        self,
        states: Float[Tensor, "batch_size seq_length state_dim"],
        actions: Float[Tensor, "batch_size seq_length act_dim"],
        returns_to_go: Float[Tensor, "batch_size seq_length 1"],
        timesteps: Int[Tensor, "#batch_size seq_length"],
        attention_mask: Int[Tensor, "batch_size seq_length"] | None = None,
    ) -> TrajectoryOutput:
        batch_size, seq_length = states.shape[0], states.shape[1]
        if attention_mask is None:
            attention_mask = ht.ones((batch_size, seq_length), dtype=ht.int32)

        time_embeds = self.embed_timestep(timesteps)
        returns_embeds = self.embed_return(returns_to_go) + time_embeds
        state_embeds = self.embed_state(states) + time_embeds
        action_embeds = self.embed_action(actions) + time_embeds

        # Interleave as (R_1, s_1, a_1, R_2, s_2, a_2, ...).
        inputs_embeds = ht.stack((returns_embeds, state_embeds, action_embeds), axis=1)
        inputs_embeds = inputs_embeds.transpose(0, 2, 1, 3)
        hidden_states = self.embed_ln(inputs_embeds.reshape(batch_size, 3 * seq_length, -1))
        extended_mask = ht.repeat(attention_mask, 3, axis=1)[:, None, None, :].astype(ht.bool)

        all_hidden_states: tuple[Tensor, ...] = ()
        for layer in self.layers:
            layer_outputs = layer(hidden_states, attention_mask=extended_mask)
            hidden_states = layer_outputs[0]
            all_hidden_states += (hidden_states,)

        x = hidden_states.reshape(batch_size, seq_length, 3, self.hidden_size).swapaxes(1, 2)
        return TrajectoryOutput(
            state_preds=self.predict_state(x[:, 2]),
            action_preds=self.predict_action(x[:, 1]),
            hidden_states=all_hidden_states if self.config.output_hidden_states else None,
        )


def compute_loss(model: TrajectoryModel, inputs: dict[str, Tensor]) -> Float[Tensor, ""]:
    action_preds = model(**inputs).action_preds
    act_dim = action_preds.shape[2]
    keep = inputs["attention_mask"].reshape(-1) > 0
    action_targets = inputs["actions"].reshape(-1, act_dim)[keep]
    return ht.mean((action_preds.reshape(-1, act_dim)[keep] - action_targets) ** 2)


def main() -> None:
    config = TrajectoryConfig(state_dim=11, act_dim=6, hidden_size=26, n_head=2, max_ep_len=19)
    model = TrajectoryModel(config)
    rewards = ht.random.uniform((5, 7))
    inputs = {
        "states": ht.random.normal((5, 7, config.state_dim)),
        "actions": ht.random.uniform((5, 7, config.act_dim), -1.0, 1.0),
        "returns_to_go": ht.flip(ht.flip(rewards, 1).cumsum(1), 1)[..., None],
        "timesteps": ht.arange(7)[None],
        "attention_mask": (ht.arange(7) >= ht.arange(5)[:, None]).astype(ht.int32),
    }
    loss, grads = ht.value_and_grad(compute_loss)(model, inputs)
    ht.optim.AdamW(1e-4).step(model, ht.optim.clip_grad_norm(grads, 0.25))
    assert model(**inputs).action_preds[0, -1].shape == (config.act_dim,)
    print({"loss": round(loss.item(), 4)})


if __name__ == "__main__":
    main()
