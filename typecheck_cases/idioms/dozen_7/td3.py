"""A TD3 agent on a toy linear system, in the style of a single-file RL reference script."""

import copy
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

import hesper_typed as ht
from hesper_typed import Tensor, nn


@dataclass
class Args:
    seed: int = 1
    total_timesteps: int = 30
    learning_starts: int = 20
    learning_rate: float = 3e-4
    buffer_size: int = 23
    batch_size: int = 11
    gamma: float = 0.99
    tau: float = 0.005
    policy_noise: float = 0.2
    noise_clip: float = 0.5
    policy_frequency: int = 2


class LinearEnv:
    def __init__(self, obs_dim: int, act_dim: int, rng: np.random.Generator):
        self.observation_shape, self.action_shape = (obs_dim,), (act_dim,)
        self.low, self.high = np.full(act_dim, -2.0), np.full(act_dim, 1.0)
        self.B = 0.1 * rng.normal(size=(obs_dim, act_dim))
        self.state = rng.normal(size=obs_dim)

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool]:
        self.state = 0.9 * self.state + self.B @ action
        cost = float(self.state @ self.state)
        return self.state, -cost, cost < 1e-3


class Samples(NamedTuple):
    observations: Float[Tensor, "batch obs_dim"]
    actions: Float[Tensor, "batch act_dim"]
    next_observations: Float[Tensor, "batch obs_dim"]
    rewards: Float[Tensor, "batch 1"]
    dones: Float[Tensor, "batch 1"]


class QNetwork(nn.Module):
    def __init__(self, env: LinearEnv):
        super().__init__()
        self.fc1 = nn.Linear(int(np.prod(env.observation_shape) + np.prod(env.action_shape)), 19)
        self.fc2 = nn.Linear(19, 17)
        self.fc3 = nn.Linear(17, 1)

    def __call__(
        self, x: Float[Tensor, "batch obs_dim"], a: Float[Tensor, "batch act_dim"]
    ) -> Float[Tensor, "batch 1"]:
        x = ht.concat([x, a], 1)
        x = nn.relu(self.fc1(x))
        x = nn.relu(self.fc2(x))
        return self.fc3(x)


class Actor(nn.Module):
    def __init__(self, env: LinearEnv):
        super().__init__()
        self.fc1 = nn.Linear(env.observation_shape[0], 19)
        self.fc_mu = nn.Linear(19, env.action_shape[0])
        self._action_scale = ht.asarray((env.high - env.low) / 2.0, dtype=ht.float32)
        self._action_bias = ht.asarray((env.high + env.low) / 2.0, dtype=ht.float32)

    def __call__(self, x: Float[Tensor, "*batch obs_dim"]) -> Float[Tensor, "*batch act_dim"]:
        x = ht.tanh(self.fc_mu(nn.relu(self.fc1(x))))
        return x * self._action_scale + self._action_bias


def qf_loss_fn(
    qfs: tuple[QNetwork, QNetwork], data: Samples, next_q_value: Float[Tensor, "batch"]
) -> tuple[Float[Tensor, ""], Float[Tensor, "batch"]]:
    qf1, qf2 = qfs
    qf1_a_values = qf1(data.observations, data.actions).reshape(-1)
    qf2_a_values = qf2(data.observations, data.actions).reshape(-1)
    qf_loss = nn.mse_loss(qf1_a_values, next_q_value) + nn.mse_loss(qf2_a_values, next_q_value)
    return qf_loss, qf1_a_values


def actor_loss_fn(
    actor: Actor, qf1: QNetwork, obs: Float[Tensor, "batch obs_dim"]
) -> Float[Tensor, ""]:
    return -qf1(obs, actor(obs)).mean()


def main() -> None:
    args = Args()
    rng = np.random.default_rng(args.seed)
    ht.random.seed(args.seed)
    env = LinearEnv(7, 3, rng)
    actor, qf1, qf2 = Actor(env), QNetwork(env), QNetwork(env)
    target_actor, qf1_target, qf2_target = copy.deepcopy((actor, qf1, qf2))
    q_optimizer = ht.optim.Adam(lr=args.learning_rate)
    actor_optimizer = ht.optim.Adam(lr=args.learning_rate)
    rb: list[tuple] = []

    obs = env.state
    for global_step in range(args.total_timesteps):
        # ALGO LOGIC: act
        if global_step < args.learning_starts:
            action = rng.uniform(env.low, env.high)
        else:
            mean = actor(ht.asarray(obs))
            action = (mean + ht.random.normal(mean.shape, std=0.1)).numpy().clip(env.low, env.high)
        next_obs, reward, done = env.step(action)
        rb = [*rb, (obs, action, next_obs, [reward], [float(done)])][-args.buffer_size :]
        obs = next_obs
        if global_step < args.learning_starts:
            continue

        # ALGO LOGIC: train
        rows = [rb[i] for i in rng.integers(len(rb), size=args.batch_size)]
        data = Samples(*(ht.asarray(np.array(column)) for column in zip(*rows, strict=True)))
        noise = ht.random.normal(data.actions.shape) * args.policy_noise
        noise = ht.clip(noise, -args.noise_clip, args.noise_clip) * target_actor._action_scale
        next_actions = ht.clip(
            target_actor(data.next_observations) + noise, env.low[0], env.high[0]
        )
        min_qf_next_target = ht.minimum(
            qf1_target(data.next_observations, next_actions),
            qf2_target(data.next_observations, next_actions),
        )
        discount = (1 - data.dones.flatten()) * args.gamma
        next_q_value = data.rewards.flatten() + discount * min_qf_next_target.reshape(-1)
        (qf_loss, qf1_a_values), grads = ht.value_and_grad(qf_loss_fn, has_aux=True)(
            (qf1, qf2), data, next_q_value
        )
        q_optimizer.step((qf1, qf2), grads)

        if global_step % args.policy_frequency == 0:
            actor_optimizer.step(actor, ht.grad(actor_loss_fn)(actor, qf1, data.observations))
            for net, target in ((actor, target_actor), (qf1, qf1_target), (qf2, qf2_target)):
                params = net.parameters()
                for name, target_param in target.parameters().items():
                    target_param[...] = args.tau * params[name] + (1 - args.tau) * target_param
            print(f"{global_step=} qf_loss={qf_loss.item():.3f} q={qf1_a_values.mean().item():.3f}")


if __name__ == "__main__":
    main()
