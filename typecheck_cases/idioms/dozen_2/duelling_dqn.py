"""A duelling, distributional DQN with noisy layers and double Q-learning, after Rainbow."""

import math
import random
from collections import deque
from copy import deepcopy
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

import hesper_typed as ht
from hesper_typed import Tensor, nn


class Batch(NamedTuple):
    state: Float[Tensor, "B frames H W"]
    action: Int[Tensor, " B"]
    reward: Float[Tensor, " B"]
    next_state: Float[Tensor, "B frames H W"]
    done: Bool[Tensor, " B"]


class NoisyLinear(nn.Module):
    def __init__(self, in_features: int, out_features: int, std_init: float = 0.5):
        super().__init__()
        self.in_features, self.out_features = in_features, out_features
        bound = 1 / math.sqrt(in_features)
        self.weight_mu = ht.random.uniform((out_features, in_features), -bound, bound)
        self.weight_sigma = ht.full_like(self.weight_mu, std_init * bound)
        self.bias_mu = ht.random.uniform(out_features, -bound, bound)
        self.reset_noise()

    @staticmethod
    def scale_noise(size: int) -> Float[Tensor, " {size}"]:
        x = ht.random.normal(size)
        return ht.sign(x) * ht.sqrt(ht.abs(x))

    def reset_noise(self) -> None:
        epsilon_in = self.scale_noise(self.in_features)
        self._epsilon = ht.outer(self.scale_noise(self.out_features), epsilon_in)

    def __call__(self, x: Float[Tensor, "B fan_in"]) -> Float[Tensor, "B fan_out"]:
        if self.training:
            return nn.linear(x, self.weight_mu + self.weight_sigma * self._epsilon, self.bias_mu)
        return nn.linear(x, self.weight_mu, self.bias_mu)


class DuelingNet(nn.Module):
    def __init__(self, input_shape: tuple[int, int, int], n_actions: int, atoms: int, hidden=13):
        super().__init__()
        self.n_actions, self.atoms = n_actions, atoms
        self.conv = nn.Sequential(
            nn.Conv2d(input_shape[0], 6, kernel_size=5, stride=3),
            nn.relu,
            nn.Conv2d(6, 8, kernel_size=3, stride=1),
            nn.relu,
        )
        conv_out_size = self._get_conv_out(input_shape)
        self.fc = nn.Linear(conv_out_size, 2 * hidden)
        self.fc_z_v = NoisyLinear(hidden, atoms)
        self.fc_z_a = NoisyLinear(hidden, n_actions * atoms)

    def _get_conv_out(self, shape) -> int:
        return int(np.prod(self.conv(ht.zeros((1, *shape))).shape))

    def __call__(
        self, x: Float[Tensor, "B frames H W"], log: bool = False
    ) -> Float[Tensor, "B actions atoms"]:
        v, a = ht.split(nn.relu(self.fc(self.conv(x / 255.0).flatten(1))), 2, axis=1)
        v = self.fc_z_v(v).reshape(-1, 1, self.atoms)
        a = self.fc_z_a(a).reshape(-1, self.n_actions, self.atoms)
        q = v + a - a.mean(1, keepdims=True)
        return (nn.log_softmax if log else nn.softmax)(q, axis=2)


class Agent:
    def __init__(self, obs_shape, n_actions, *, atoms=51, v_min=-10.0, v_max=10.0, gamma=0.99):
        self.atoms, self.v_min, self.v_max, self.gamma = atoms, v_min, v_max, gamma
        self.support = ht.linspace(v_min, v_max, atoms)
        self.delta_z = (v_max - v_min) / (atoms - 1)
        self.online_net = DuelingNet(obs_shape, n_actions, atoms)
        self.target_net = deepcopy(self.online_net).eval()
        self.optimiser = ht.optim.Adam(lr=6.25e-5, eps=1.5e-4)
        self.memory = deque(maxlen=100)

    def act(self, state: np.ndarray) -> int:
        dist = self.online_net(ht.asarray(state[np.newaxis], dtype=ht.float32))
        return (dist * self.support).sum(2).argmax(1).item()

    def sample(self, batch_size: int) -> Batch:
        columns = zip(*random.sample(self.memory, batch_size), strict=True)
        return Batch._make(ht.asarray(np.stack(column)) for column in columns)

    def project(self, batch: Batch) -> Float[Tensor, "B atoms"]:
        _, _, reward, next_state, done = batch
        n = reward.shape[0]
        best = (self.online_net(next_state) @ self.support).argmax(1)
        pns_a = self.target_net(next_state)[ht.arange(n), best]
        Tz = reward[:, None] + (~done)[:, None] * (self.gamma * self.support[None, :])
        b = (ht.clip(Tz, min=self.v_min, max=self.v_max) - self.v_min) / self.delta_z
        lower = ht.minimum(ht.floor(b), self.atoms - 2)
        index = lower.astype(ht.int32) + ht.arange(0, n * self.atoms, self.atoms)[:, None]
        m = ht.zeros(n * self.atoms)
        m = ht.index_add(m, index.reshape(-1), (pns_a * (lower + 1 - b)).reshape(-1))
        m = ht.index_add(m, (index + 1).reshape(-1), (pns_a * (b - lower)).reshape(-1))
        return m.reshape(pns_a.shape)

    def learn(self, batch_size: int) -> tuple[float, np.ndarray]:
        batch = self.sample(batch_size)
        m = self.project(batch)

        def loss_fn(net: DuelingNet):
            action = ht.broadcast_to(batch.action[:, None, None], (batch_size, 1, self.atoms))
            log_ps_a = ht.take_along_axis(net(batch.state, log=True), action, 1).squeeze(1)
            per_sample = -ht.sum(m * log_ps_a, 1)
            return per_sample.mean(), per_sample

        (loss, priorities), grads = ht.value_and_grad(loss_fn, has_aux=True)(self.online_net)
        self.optimiser.step(self.online_net, ht.optim.clip_grad_norm(grads, 10.0))
        for name in ("fc_z_v", "fc_z_a"):
            getattr(self.online_net, name).reset_noise()
        return loss.item(), priorities.numpy()


def main():
    obs_shape = (4, 17, 23)
    agent = Agent(obs_shape, n_actions=5, atoms=11)
    state = np.random.uniform(0, 255, obs_shape)
    for t in range(9):
        action = agent.act(state)
        next_state = np.roll(state, action, axis=-1)
        agent.memory.append((state, action, float(action == 2), next_state, t % 4 == 3))
        state = next_state
    print(*agent.learn(batch_size=7))
    agent.target_net.load_state_dict(agent.online_net.state_dict())


if __name__ == "__main__":
    main()
