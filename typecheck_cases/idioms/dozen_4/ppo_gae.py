"""Continuous-action PPO with generalised advantage estimation, in the style of CleanRL."""

import math
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

import hesper_typed as ht
from hesper_typed import Tensor, nn


@dataclass
class Args:
    num_envs: int = 6
    num_steps: int = 11
    num_minibatches: int = 2
    gamma: float = 0.99
    gae_lambda: float = 0.95
    clip_coef: float = 0.2
    ent_coef: float = 0.01
    vf_coef: float = 0.5
    batch_size: int = 0
    """filled in at run time"""


class DriftEnvs:
    """Linear systems that reward staying near the origin and end at random."""

    def __init__(self, num_envs: int, obs_dim: int, act_dim: int):
        self.observation_shape = (obs_dim,)
        self.action_shape = (act_dim,)
        self.rng = np.random.default_rng(1)
        self.control = self.rng.normal(size=(act_dim, obs_dim))
        self.state = self.rng.normal(size=(num_envs, obs_dim))

    def step(self, action: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        self.state = self.state + 0.1 * action @ self.control
        reward = -np.square(self.state).mean(axis=1)
        done = self.rng.random(len(reward)) < 0.1
        self.state[done] = self.rng.normal(size=self.state[done].shape)
        return self.state, reward, done


def layer_init(layer: nn.Linear, std: float = math.sqrt(2)) -> nn.Linear:
    layer.weight[...] = ht.random.normal(layer.weight.shape) * std / layer.in_features**0.5
    return layer


class Agent(nn.Module):
    def __init__(self, envs: DriftEnvs):
        super().__init__()
        obs_dim = int(np.prod(envs.observation_shape))
        act_dim = int(np.prod(envs.action_shape))
        self.critic = nn.Sequential(
            layer_init(nn.Linear(obs_dim, 17)), ht.tanh, layer_init(nn.Linear(17, 1), std=1.0)
        )
        self.actor_mean = nn.Sequential(
            layer_init(nn.Linear(obs_dim, 17)), ht.tanh, layer_init(nn.Linear(17, act_dim), 0.01)
        )
        self.actor_logstd = ht.zeros((1, act_dim))

    def get_value(self, x: Float[Tensor, "n obs"]) -> Float[Tensor, "n 1"]:
        return self.critic(x)

    def get_action_and_value(
        self, x: Float[Tensor, "n obs"], action: Float[Tensor, "n act"] | None = None
    ) -> tuple[
        Float[Tensor, "n act"], Float[Tensor, "n"], Float[Tensor, "n"], Float[Tensor, "n 1"]
    ]:
        mean = self.actor_mean(x)
        logstd = ht.broadcast_to(self.actor_logstd, mean.shape)
        if action is None:
            action = mean + ht.exp(logstd) * ht.random.normal(mean.shape)
        logprob = -0.5 * ((action - mean) / ht.exp(logstd)) ** 2 - logstd - math.log(math.tau) / 2
        entropy = logstd + 0.5 * math.log(math.tau * math.e)
        return action, logprob.sum(1), entropy.sum(1), self.critic(x)


def compute_gae(
    rewards: Float[Tensor, "steps envs"],
    values: Float[Tensor, "steps+1 envs"],
    dones: Float[Tensor, "steps envs"],
    args: Args,
) -> tuple[Float[Tensor, "steps envs"], Float[Tensor, "steps envs"]]:
    advantages = ht.zeros_like(rewards)
    lastgaelam = ht.zeros(rewards.shape[1])
    for t in reversed(range(args.num_steps)):
        nonterminal = 1.0 - dones[t]
        delta = rewards[t] + args.gamma * values[t + 1] * nonterminal - values[t]
        advantages[t] = lastgaelam = delta + args.gamma * args.gae_lambda * nonterminal * lastgaelam
    return advantages, advantages + values[:-1]


def ppo_loss(
    agent: Agent,
    obs: Float[Tensor, "mb obs"],
    actions: Float[Tensor, "mb act"],
    logprobs: Float[Tensor, "mb"],
    advantages: Float[Tensor, "mb"],
    returns: Float[Tensor, "mb"],
    args: Args,
) -> tuple[Float[Tensor, ""], Float[Tensor, ""]]:
    _, newlogprob, entropy, newvalue = agent.get_action_and_value(obs, actions)
    ratio = ht.exp(newlogprob - logprobs)
    clipfrac = (abs(ratio - 1.0) > args.clip_coef).astype(ht.float32).mean()
    advantages = (advantages - advantages.mean()) / (advantages.std(correction=1) + 1e-8)
    clipped = ht.clip(ratio, 1 - args.clip_coef, 1 + args.clip_coef)
    pg_loss = ht.maximum(-advantages * ratio, -advantages * clipped).mean()
    v_loss = 0.5 * ((newvalue.reshape(-1) - returns) ** 2).mean()
    return pg_loss - args.ent_coef * entropy.mean() + args.vf_coef * v_loss, clipfrac


def main():
    args = Args()
    args.batch_size = int(args.num_envs * args.num_steps)
    ht.random.seed(1)
    envs = DriftEnvs(args.num_envs, obs_dim=5, act_dim=3)
    agent = Agent(envs)
    optimizer = ht.optim.Adam(3e-4, eps=1e-5)

    obs = ht.zeros((args.num_steps, args.num_envs, *envs.observation_shape))
    actions = ht.zeros((args.num_steps, args.num_envs, *envs.action_shape))
    logprobs, rewards, dones = (ht.zeros((args.num_steps, args.num_envs)) for _ in range(3))
    values = ht.zeros((args.num_steps + 1, args.num_envs))

    next_obs = ht.asarray(envs.state)
    for step in range(args.num_steps):
        obs[step] = next_obs
        action, logprob, _, value = agent.get_action_and_value(next_obs)
        actions[step], logprobs[step], values[step] = action, logprob, value.flatten()
        state, reward, done = envs.step(action.numpy())
        rewards[step] = ht.asarray(reward).reshape(-1)
        next_obs, dones[step] = ht.asarray(state), ht.asarray(done, dtype=ht.float32)
    values[-1] = agent.get_value(next_obs).reshape(-1)
    advantages, returns = compute_gae(rewards, values, dones, args)

    b_obs = obs.reshape((-1, *envs.observation_shape))
    b_actions = actions.reshape((-1, *envs.action_shape))
    batch = (b_obs, b_actions, logprobs.reshape(-1), advantages.reshape(-1), returns.reshape(-1))
    for mb_inds in ht.split(ht.random.permutation(args.batch_size), args.num_minibatches):
        o, a, logp, adv, ret = (x[mb_inds] for x in batch)
        grads, clipfrac = ht.grad(ppo_loss, has_aux=True)(agent, o, a, logp, adv, ret, args)
        optimizer.step(agent, ht.optim.clip_grad_norm(grads, 0.5))
        print(f"grad_norm={ht.optim.global_norm(grads).item():.3f}, clipfrac={clipfrac.item()}")


if __name__ == "__main__":
    main()
