"""Soft actor-critic in one script with a NumPy replay buffer, in the manner of CleanRL."""

import copy
import math
from collections import namedtuple
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np

import hesper_typed as ht
from hesper_typed import nn

LOG_STD_MAX = 2
LOG_STD_MIN = -5
HIDDEN = 19

Samples = namedtuple("Samples", "observations actions next_observations rewards dones")


@dataclass
class Args:
    buffer_size: int = 23
    batch_size: int = 6
    gamma: float = 0.99
    tau: float = 0.005
    alpha: float = 0.2
    lr: float = 3e-4


class ReplayBuffer:
    def __init__(self, size, env):
        self.obs = np.zeros((size, *env.observation_space.shape), dtype=np.float32)
        self.next_obs = np.zeros_like(self.obs)
        self.actions = np.zeros((size, *env.action_space.shape), dtype=np.float32)
        self.rewards = np.zeros((size, 1), dtype=np.float32)
        self.dones = np.zeros((size, 1), dtype=np.float32)
        self.pos = 0

    def add(self, obs, next_obs, action, reward, done):
        i = self.pos % len(self.obs)
        self.obs[i], self.next_obs[i], self.actions[i] = obs, next_obs, action
        self.rewards[i], self.dones[i] = reward, done
        self.pos += 1

    def sample(self, batch_size):
        inds = np.random.randint(0, min(self.pos, len(self.obs)), size=batch_size)
        fields = (self.obs, self.actions, self.next_obs, self.rewards, self.dones)
        return Samples(*(ht.asarray(field[inds]) for field in fields))


class SoftQNetwork(nn.Module):
    def __init__(self, env):
        super().__init__()
        n_in = np.array(env.observation_space.shape).prod() + np.prod(env.action_space.shape)
        self.fc1 = nn.Linear(n_in, HIDDEN)
        self.fc2 = nn.Linear(HIDDEN, 1)

    def __call__(self, x, a):
        x = ht.concat([x, a], 1)
        return self.fc2(nn.relu(self.fc1(x)))


class Actor(nn.Module):
    def __init__(self, env):
        super().__init__()
        space = env.action_space
        self.fc1 = nn.Linear(math.prod(env.observation_space.shape), HIDDEN)
        self.fc_mean = nn.Linear(HIDDEN, space.shape[0])
        self.fc_logstd = nn.Linear(HIDDEN, space.shape[0])
        self._action_scale = ht.asarray((space.high - space.low) / 2.0, dtype=ht.float32)
        self._action_bias = ht.asarray((space.high + space.low) / 2.0, dtype=ht.float32)

    def __call__(self, x):
        x = nn.relu(self.fc1(x))
        log_std = ht.tanh(self.fc_logstd(x))
        log_std = LOG_STD_MIN + 0.5 * (LOG_STD_MAX - LOG_STD_MIN) * (log_std + 1)
        return self.fc_mean(x), log_std

    def get_action(self, x):
        mean, log_std = self(x)
        noise = ht.random.normal(mean.shape)
        y_t = ht.tanh(mean + ht.exp(log_std) * noise)
        action = y_t * self._action_scale + self._action_bias
        log_prob = -0.5 * noise**2 - log_std - 0.5 * math.log(2 * math.pi)
        log_prob -= ht.log(self._action_scale * (1 - y_t**2) + 1e-6)
        return action, log_prob.sum(1, keepdims=True), ht.tanh(mean)


def main():
    args = Args()
    env = SimpleNamespace(
        observation_space=SimpleNamespace(shape=(7,)),
        action_space=SimpleNamespace(shape=(3,), low=-np.ones(3), high=np.array([1, 2, 0.5])),
    )
    actor = Actor(env)
    qfs = [SoftQNetwork(env), SoftQNetwork(env)]
    qf_targets = copy.deepcopy(qfs)
    q_optimizer, actor_optimizer = ht.optim.Adam(args.lr), ht.optim.Adam(args.lr)
    rb = ReplayBuffer(args.buffer_size, env)

    obs = np.random.randn(7)
    for global_step in range(9):
        actions, _, _ = actor.get_action(ht.asarray(obs)[None])
        action = actions.numpy()[0]
        next_obs = 0.9 * obs + 0.1 * action.sum()
        rb.add(obs, next_obs, action, -np.square(obs).sum(), global_step == 8)
        obs = next_obs

    data = rb.sample(args.batch_size)
    next_actions, next_log_pi, _ = actor.get_action(data.next_observations)
    qf1_next, qf2_next = (qf(data.next_observations, next_actions) for qf in qf_targets)
    min_qf_next = ht.minimum(qf1_next, qf2_next) - args.alpha * next_log_pi
    not_done = 1 - data.dones.flatten()
    next_q_value = data.rewards.flatten() + not_done * args.gamma * min_qf_next.reshape(-1)

    def critic_loss(qfs):
        values = [qf(data.observations, data.actions).reshape(-1) for qf in qfs]
        return sum(nn.mse_loss(value, next_q_value) for value in values)

    def policy_loss(actor):
        pi, log_pi, _ = actor.get_action(data.observations)
        min_qf_pi = ht.stack([qf(data.observations, pi) for qf in qfs]).min(axis=0)
        return (args.alpha * log_pi - min_qf_pi).mean(), log_pi

    qf_loss, grads = ht.value_and_grad(critic_loss)(qfs)
    q_optimizer.step(qfs, grads)
    (actor_loss, log_pi), grads = ht.value_and_grad(policy_loss, has_aux=True)(actor)
    actor_optimizer.step(actor, grads)

    for qf, target in zip(qfs, qf_targets, strict=True):
        old = target.state_dict()
        target.load_state_dict(
            {k: args.tau * v + (1 - args.tau) * old[k] for k, v in qf.state_dict().items()}
        )
    print(f"{qf_loss.item():.3f} {actor_loss.item():.3f} {-log_pi.mean().item():.3f}")


if __name__ == "__main__":
    main()
