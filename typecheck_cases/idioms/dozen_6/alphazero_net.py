"""An AlphaZero policy and value network, in the habits of OpenAI's Spinning Up and baselines."""

import numpy as np
from jaxtyping import Bool, Float, Int

import hesper_typed as ht
from hesper_typed import Tensor, nn


def combined_shape(length, shape=None):
    if shape is None:
        return (length,)
    return (length, shape) if np.isscalar(shape) else (length, *shape)


def mlp(sizes, activation, output_activation=None):
    layers = []
    for j in range(len(sizes) - 1):
        act = activation if j < len(sizes) - 2 else output_activation
        layers += [nn.Linear(sizes[j], sizes[j + 1]), act or nn.Identity()]
    return nn.Sequential(*layers)


def conv_bn(nin, nout, rf):
    return nn.Sequential(
        nn.Conv2d(nin, nout, rf, padding=rf // 2, bias=False), nn.BatchNorm2d(nout)
    )


class GoEnv:
    def __init__(self, nrow, ncol, nplanes):
        self.obs_shape = (nplanes, nrow, ncol)
        self.n_actions = nrow * ncol + 1  # the last move is a pass


class ReplayBuffer:
    def __init__(self, obs_dim, act_dim, size):
        self.obs_buf = np.zeros(combined_shape(size, obs_dim), dtype=np.float32)
        self.pi_buf = np.zeros(combined_shape(size, act_dim), dtype=np.float32)
        self.z_buf = np.zeros(size, dtype=np.float32)
        self.ptr, self.max_size = 0, size

    def store(self, obs, pi, z):
        i = self.ptr % self.max_size
        self.obs_buf[i], self.pi_buf[i], self.z_buf[i] = obs, pi, z
        self.ptr += 1

    def sample_batch(self, rng, batch_size=32) -> dict[str, Tensor]:
        idxs = rng.integers(0, min(self.ptr, self.max_size), size=batch_size)
        batch = {"obs": self.obs_buf[idxs], "pi": self.pi_buf[idxs], "z": self.z_buf[idxs]}
        return {k: ht.asarray(v, dtype=ht.float32) for k, v in batch.items()}


class SEResBlock(nn.Module):
    def __init__(self, nf, ratio=4):
        super().__init__()
        self.c1, self.c2 = conv_bn(nf, nf, 3), conv_bn(nf, nf, 3)
        self.se = mlp([nf, nf // ratio, 2 * nf], nn.relu)

    def __call__(self, x: Float[Tensor, "nbatch nf nh nw"]) -> Float[Tensor, "nbatch nf nh nw"]:
        h = self.c2(nn.relu(self.c1(x)))
        g, b = ht.split(self.se(h.mean(axis=(2, 3)))[..., None, None], 2, axis=1)
        return nn.relu(x + nn.sigmoid(g) * h + b)


class PolicyValueNet(nn.Module):
    def __init__(self, obs_shape, act_dim, nf=256, nblock=19, hidden_sizes=(256,)):
        super().__init__()
        nc, nh, nw = obs_shape
        self.trunk = nn.Sequential(
            conv_bn(nc, nf, 3), nn.relu, *[SEResBlock(nf) for _ in range(nblock)]
        )
        self.pi_conv, self.v_conv = conv_bn(nf, 2, 1), conv_bn(nf, 1, 1)
        self.pi_net = nn.Linear(2 * nh * nw, act_dim)
        self.v_net = mlp([int(np.prod(obs_shape[1:])), *hidden_sizes, 1], nn.relu, ht.tanh)

    def __call__(
        self, obs: Float[Tensor, "nbatch nc nh nw"]
    ) -> tuple[Float[Tensor, "nbatch act_dim"], Float[Tensor, "nbatch"]]:
        h = self.trunk(obs)
        logits = self.pi_net(nn.relu(self.pi_conv(h)).flatten(1))
        v = self.v_net(nn.relu(self.v_conv(h)).reshape(h.shape[0], -1))
        return logits, ht.squeeze(v, -1)

    def step(
        self, obs: Float[Tensor, "nc nh nw"], legal: Bool[Tensor, "nh nw"]
    ) -> tuple[Float[Tensor, "nh*nw+1"], float]:
        logits, v = self(obs[None])
        legal = ht.concat([legal.flatten(), ht.asarray([True])])
        return nn.softmax(ht.where(legal, logits[0], -1e9)), v.item()


def mirror(
    obs: Float[Tensor, "nbatch nc nh nw"], pi: Float[Tensor, "nbatch nh*nw+1"]
) -> tuple[Float[Tensor, "2*nbatch nc nh nw"], Float[Tensor, "2*nbatch nh*nw+1"]]:
    board = ht.flip(pi[:, :-1].reshape(-1, *obs.shape[2:]), axis=-1)
    flipped = ht.concat([board.reshape(len(pi), -1), pi[:, -1:]], axis=1)
    return ht.concat([obs, ht.flip(obs, axis=-1)]), ht.concat([pi, flipped])


def puct(
    prior: Float[Tensor, "act_dim"], q: Float[Tensor, "act_dim"], n: Int[Tensor, "act_dim"], c=1.5
) -> Int[Tensor, ""]:
    n = n.astype(ht.float32)
    return ht.argmax(q + c * prior * ht.sqrt(n.sum() + 1) / (1 + n))


def alphazero(env_fn, net_fn=PolicyValueNet, net_kwargs=None, seed=0, steps=3, batch_size=32):
    ht.random.seed(seed)
    rng = np.random.default_rng(seed)
    env = env_fn()
    net = net_fn(env.obs_shape, env.n_actions, **(net_kwargs or {})).eval()
    buf = ReplayBuffer(env.obs_shape, env.n_actions, size=13)
    for _ in range(steps):
        o = (ht.random.uniform(env.obs_shape) < 0.2).astype(ht.float32)
        prior, v = net.step(o, o[:2].sum(0) == 0)
        visits = ht.zeros(env.n_actions, dtype=ht.int32)
        for _ in range(8):
            visits[puct(prior, ht.zeros_like(prior), visits)] += 1
        buf.store(o.numpy(), visits.numpy() / 8, np.sign(v))

    def compute_loss(net: PolicyValueNet, data: dict[str, Tensor]):
        obs, pi = mirror(data["obs"], data["pi"])
        logits, v = net(obs)
        loss_pi = -(pi * nn.log_softmax(logits)).sum(axis=-1).mean()
        loss_v = ((v - ht.tile(data["z"], (2,))) ** 2).mean()
        return loss_pi + loss_v, {"LossPi": loss_pi, "LossV": loss_v}

    grads, info = ht.grad(compute_loss, has_aux=True)(
        net.train(), buf.sample_batch(rng, batch_size)
    )
    ht.optim.SGD(0.02, momentum=0.9, weight_decay=1e-4).step(net, grads)
    return {k: v.item() for k, v in info.items()}


def main() -> None:
    net_kwargs = {"nf": 14, "nblock": 2, "hidden_sizes": (19, 11)}
    info = alphazero(lambda: GoEnv(5, 7, 6), net_kwargs=net_kwargs, batch_size=4)
    assert all(np.isfinite(v) for v in info.values())
    print(info)


if __name__ == "__main__":
    main()
