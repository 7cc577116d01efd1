"""Proximal policy optimisation, with discrete and continuous policies behind one base class."""

import math
from abc import ABC, abstractmethod
from typing import TypedDict

from jaxtyping import Bool, Float, Int, Shaped

import hesper_typed as ht
from hesper_typed import Tensor, nn


def mlp(sizes: list[int]) -> nn.Sequential:
    layers: list[nn.Module] = []
    for i in range(len(sizes) - 1):
        layers += [nn.Linear(sizes[i], sizes[i + 1]), nn.LayerNorm(sizes[i + 1])]
    return nn.Sequential(*layers[:-1])


class Policy(nn.Module, ABC):
    def __init__(self, obs: int, outputs: int) -> None:
        self.actor = mlp([obs, 8, outputs])
        self.critic = nn.Sequential(nn.Linear(obs, 8), ht.tanh, nn.Linear(8, 1))

    def value(self, x: Float[Tensor, "*batch obs"]) -> Float[Tensor, "*batch"]:
        return self.critic(x)[..., 0]

    @abstractmethod
    def log_prob(
        self, x: Float[Tensor, "n obs"], action: Shaped[Tensor, "n ..."]
    ) -> Float[Tensor, " n"]: ...


class Categorical(Policy):
    def sample(self, x: Float[Tensor, "*batch obs"]) -> Int[Tensor, "*batch"]:
        return ht.random.categorical(self.actor(x))

    def log_prob(self, x: Float[Tensor, "n obs"], action: Int[Tensor, " n"]) -> Float[Tensor, " n"]:
        log_weights = nn.log_softmax(self.actor(x))
        return ht.take_along_axis(log_weights, action[:, None], axis=1).squeeze(1)


class Normal(Policy):
    def __init__(self, obs: int, act: int) -> None:
        super().__init__(obs, act)
        self.log_std = ht.zeros((act,))

    def log_prob(
        self, x: Float[Tensor, "n obs"], action: Float[Tensor, "n act"]
    ) -> Float[Tensor, " n"]:
        z = (action - self.actor(x)) * ht.exp(-self.log_std)
        return (-0.5 * z**2 - self.log_std - 0.5 * math.log(2 * math.pi)).sum(axis=-1)


def advantages(
    rewards: Float[Tensor, "t envs"],
    values: Float[Tensor, "t+1 envs"],
    done: Bool[Tensor, "t envs"],
    gamma: float = 0.99,
) -> Float[Tensor, "t envs"]:
    deltas = rewards + gamma * values[1:] * ~done - values[:-1]
    result = ht.zeros_like(rewards)
    running: Tensor | float = 0.0
    for t in reversed(range(len(rewards))):
        running = deltas[t] + gamma * 0.95 * (1 - done[t].astype(ht.float32)) * running
        result[t] = running
    return result


class Batch(TypedDict):
    observations: Float[Tensor, "n obs"]
    actions: Shaped[Tensor, "n ..."]
    log_probs: Float[Tensor, " n"]
    advantages: Float[Tensor, " n"]


def surrogate(policy: Policy, batch: Batch, clip: float = 0.2) -> Float[Tensor, ""]:
    ratio = ht.exp(policy.log_prob(batch["observations"], batch["actions"]) - batch["log_probs"])
    advantage = batch["advantages"]
    advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
    return -ht.minimum(ratio * advantage, ht.clip(ratio, 1 - clip, 1 + clip) * advantage).mean()


def main() -> None:
    steps, envs, obs = 3, 2, 5
    policy = Categorical(obs, 4)
    states = ht.random.normal((steps + 1, envs, obs))
    rewards = ht.random.normal((steps, envs))
    gains = advantages(rewards, policy.value(states), rewards > 1)
    flat = states[:-1].reshape(steps * envs, obs)
    actions = policy.sample(flat)
    batch = Batch(
        observations=flat,
        actions=actions,
        log_probs=policy.log_prob(flat, actions),
        advantages=gains.reshape(-1),
    )
    before, gradients = ht.value_and_grad(surrogate)(policy, batch)
    ht.optim.SGD(0.01).step(policy, gradients)
    assert surrogate(policy, batch).item() < before.item()
    assert Normal(obs, act=7).log_prob(flat, ht.zeros((6, 7))).max().item() < 0


if __name__ == "__main__":
    main()
