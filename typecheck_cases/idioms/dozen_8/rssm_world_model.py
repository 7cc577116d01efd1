"""A GRU world model with a categorical state-space prior, in the habits of OpenAI's RL code."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

import hesper_typed as ht
from hesper_typed import Tensor, nn


class Hyperparams(dict):
    def __getattr__(self, name):
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None


DEFAULTS = Hyperparams(ndeter=200, nvar=32, ncat=32, nhid=200, kl_balance=0.8, free_nats=0.1)


class State(NamedTuple):
    deter: Float[Tensor, "nenv ndeter"]
    stoch: Float[Tensor, "nenv nvar ncat"]


def mlp(sizes, activation=nn.elu, output_activation=None):
    layers = []
    for j in range(len(sizes) - 1):
        act = activation if j < len(sizes) - 2 else output_activation
        layers += [nn.Linear(sizes[j], sizes[j + 1]), act or nn.Identity()]
    return nn.Sequential(*layers)


def sample_onehot(logits: Float[Tensor, "*lead ncat"]) -> Float[Tensor, "*lead ncat"]:
    probs = nn.softmax(logits)
    draw = nn.one_hot(ht.random.categorical(logits), logits.shape[-1])
    return draw + probs - ht.stop_gradient(probs)


def categorical_kl(
    p: Float[Tensor, "*lead nvar ncat"], q: Float[Tensor, "*lead nvar ncat"]
) -> Float[Tensor, "*lead"]:
    logp, logq = nn.log_softmax(p), nn.log_softmax(q)
    return (ht.exp(logp) * (logp - logq)).sum(axis=(-2, -1))


def get_feat(state: State) -> Float[Tensor, "nenv nfeat"]:
    return ht.concat([state.deter, state.stoch.flatten(1)], axis=-1)


class WorldModel(nn.Module):
    def __init__(self, H: Hyperparams, obs_dim: int, act_dim: int):
        super().__init__()
        self.ndeter, self.nvar, self.ncat = H.ndeter, H.nvar, H.ncat
        nstoch = H.nvar * H.ncat
        self.enc = mlp([obs_dim, H.nhid, H.nhid], output_activation=nn.elu)
        self.inp = nn.Linear(nstoch + act_dim, H.nhid)
        self.gru = nn.GRU(H.nhid, H.ndeter)
        self.prior = mlp([H.ndeter, H.nhid, nstoch])
        self.post = mlp([H.ndeter + H.nhid, H.nhid, nstoch])
        self.dec = mlp([H.ndeter + nstoch, H.nhid, obs_dim])
        self.rew = mlp([H.ndeter + nstoch, H.nhid, 1])

    def initial_state(self, nenv: int) -> State:
        return State(ht.zeros((nenv, self.ndeter)), ht.zeros((nenv, self.nvar, self.ncat)))

    def transition(
        self, state: State, ac: Float[Tensor, "nenv act_dim"]
    ) -> tuple[Float[Tensor, "nenv ndeter"], Float[Tensor, "nenv nvar ncat"]]:
        x = nn.elu(self.inp(ht.concat([state.stoch.flatten(1), ac], axis=1)))
        _, h = self.gru(x[:, None], state.deter[None])
        deter = h.squeeze(0)
        return deter, self.prior(deter).reshape(-1, self.nvar, self.ncat)

    def observe(
        self,
        ob: Float[Tensor, "nenv nstep obs_dim"],
        ac: Float[Tensor, "nenv nstep act_dim"],
        first: Bool[Tensor, "nenv nstep"],
    ) -> tuple[dict[str, Tensor], State]:
        nenv, nstep = first.shape
        emb = self.enc(ob)
        state = self.initial_state(nenv)
        seg: dict[str, list[Tensor]] = {"feat": [], "prior": [], "post": []}
        for t in range(nstep):
            keep = 1.0 - first[:, t].astype(ht.float32)
            state = State(state.deter * keep[:, None], state.stoch * keep[:, None, None])
            deter, prior = self.transition(state, ac[:, t] * keep[:, None])
            post = self.post(ht.concat([deter, emb[:, t]], axis=-1)).reshape(prior.shape)
            state = State(deter, sample_onehot(post))
            for k, v in zip(seg, (get_feat(state), prior, post), strict=True):
                seg[k].append(v)
        return {k: ht.stack(v, axis=1) for k, v in seg.items()}, state

    def imagine(
        self, pi: Callable[[Tensor], Tensor], state: State, horizon: int
    ) -> Float[Tensor, "horizon nenv"]:
        rews = []
        for _ in range(horizon):
            deter, prior = self.transition(state, pi(get_feat(state)))
            state = State(deter, sample_onehot(prior))
            rews.append(ht.squeeze(self.rew(get_feat(state)), -1))
        return ht.stack(rews)


def main() -> None:
    H = Hyperparams(DEFAULTS, ndeter=17, nvar=4, ncat=6, nhid=13)
    nenv, nstep, obs_dim, act_dim = 3, 7, 11, 2
    ht.random.seed(0)
    rng = np.random.default_rng(0)
    buf = {
        "ob": rng.normal(size=(nenv, nstep, obs_dim)),
        "ac": rng.uniform(-1, 1, size=(nenv, nstep, act_dim)),
        "rew": rng.normal(size=(nenv, nstep)),
        "first": rng.random((nenv, nstep)) < 0.2,
    }
    data = {k: ht.asarray(v) for k, v in buf.items()}
    model = WorldModel(H, obs_dim, act_dim)

    def compute_loss(model: WorldModel) -> tuple[Float[Tensor, ""], State]:
        seg, state = model.observe(data["ob"], data["ac"], data["first"])
        sg = ht.stop_gradient
        kl = H.kl_balance * categorical_kl(sg(seg["post"]), seg["prior"])
        kl += (1 - H.kl_balance) * categorical_kl(seg["post"], sg(seg["prior"]))
        loss_ob = ((model.dec(seg["feat"]) - data["ob"]) ** 2).sum(-1)
        loss_rew = (model.rew(seg["feat"])[..., 0] - data["rew"]) ** 2
        return (loss_ob + loss_rew + ht.maximum(kl, H.free_nats)).mean(), state

    (loss, state), grads = ht.value_and_grad(compute_loss, has_aux=True)(model)
    ht.optim.Adam(lr=3e-4).step(model, grads)
    pi = mlp([H.ndeter + H.nvar * H.ncat, 9, act_dim], output_activation=ht.tanh)
    ret = 0.99 ** ht.arange(5.0) @ model.imagine(pi, state, horizon=5)
    assert ret.shape == (nenv,)
    print(f"LossModel {loss.item():.3f} | ImaginedRet {ret.mean().item():.3f}")


if __name__ == "__main__":
    main()
