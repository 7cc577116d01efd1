"""A temporal fusion forecaster with gated residual networks, in the style of Google Research."""

import dataclasses
from typing import NamedTuple

from jaxtyping import Float, Int

import hesper_typed as ht
from hesper_typed import Tensor, nn

# Shape suffixes. B: batch, P: past steps, F: future steps, T: all steps, V: variables,
# D: model width, N: heads, H: head width, Q: quantiles.


@dataclasses.dataclass(frozen=True, kw_only=True)
class TftConfig:
    num_entities: int
    num_observed: int
    num_known: int
    model_dim: int = 160
    num_heads: int = 4
    quantiles: tuple[float, ...] = (0.1, 0.5, 0.9)

    @property
    def head_dim(self) -> int:
        return self.model_dim // self.num_heads


class Batch(NamedTuple):
    entity: Int[Tensor, "B"]
    observed: Float[Tensor, "B P num_observed"]
    known: Float[Tensor, "B T num_known"]


class GatedResidualNetwork(nn.Module):
    def __init__(self, input_dim: int, hidden_dim: int, output_dim: int | None = None):
        if output_dim is None:
            output_dim = input_dim
        self.skip = nn.Linear(input_dim, output_dim) if input_dim != output_dim else None
        self.input_proj = nn.Linear(input_dim, hidden_dim)
        self.context_proj = nn.Linear(hidden_dim, hidden_dim, bias=False)
        self.gate = nn.Linear(hidden_dim, 2 * output_dim)
        self.norm = nn.LayerNorm(output_dim)

    def __call__(
        self,
        x: Float[Tensor, "*batch input_dim"],
        context: Float[Tensor, "*#batch hidden_dim"] | None = None,
    ) -> Float[Tensor, "*batch out"]:
        hidden = self.input_proj(x)
        if context is not None:
            hidden += self.context_proj(context)
        value, gate = ht.split(self.gate(nn.elu(hidden)), 2, axis=-1)
        residual = x if self.skip is None else self.skip(x)
        return self.norm(residual + value * nn.sigmoid(gate))


class VariableSelection(nn.Module):
    def __init__(self, num_vars: int, dim: int):
        self.kernel_VD = ht.random.normal((num_vars, dim))
        self.selector = GatedResidualNetwork(num_vars * dim, dim, output_dim=num_vars)
        self.per_variable = [GatedResidualNetwork(dim, dim) for _ in range(num_vars)]

    def __call__(
        self, x_BTV: Float[Tensor, "B T V"], context_BD: Float[Tensor, "B D"]
    ) -> tuple[Float[Tensor, "B T D"], Float[Tensor, "B T V"]]:
        embedded_BTVD = x_BTV[..., ht.newaxis] * self.kernel_VD
        *batch_dims, num_vars, dim = embedded_BTVD.shape
        flat = ht.reshape(embedded_BTVD, (*batch_dims, num_vars * dim))
        weights_BTV = nn.softmax(self.selector(flat, context_BD[:, ht.newaxis]))
        transformed_BTDV = ht.stack(
            [grn(embedded_BTVD[..., i, :]) for i, grn in enumerate(self.per_variable)], axis=-1
        )
        return ht.einsum("BTDV,BTV->BTD", transformed_BTDV, weights_BTV), weights_BTV


class InterpretableAttention(nn.Module):
    """Attention whose heads share their values, so that their weights can be averaged."""

    def __init__(self, config: TftConfig):
        d, n, h = config.model_dim, config.num_heads, config.head_dim
        self.w_qk = ht.random.normal((2, n, d, h), std=d**-0.5)
        self.value = nn.Linear(d, h, bias=False)
        self.out = nn.Linear(h, d, bias=False)

    def __call__(self, x_BTD: Float[Tensor, "B T D"]) -> Float[Tensor, "B T D"]:
        q_BTNH, k_BSNH = ht.einsum("BTD,CNDH->CBTNH", x_BTD, self.w_qk)
        logits_BNTS = ht.einsum("BTNH,BSNH->BNTS", q_BTNH, k_BSNH) * q_BTNH.shape[-1] ** -0.5
        causal_TS = ht.tril(ht.ones(logits_BNTS.shape[-2:], dtype=ht.bool))
        probs_BTS = nn.softmax(ht.where(causal_TS, logits_BNTS, -1e30)).mean(axis=1)
        return self.out(probs_BTS @ self.value(x_BTD))


class TemporalFusionTransformer(nn.Module):
    def __init__(self, config: TftConfig):
        dim = config.model_dim
        self.entity_embedding = nn.Embedding(config.num_entities, dim)
        self.static = {k: GatedResidualNetwork(dim, dim) for k in ("select", "enrich", "h", "c")}
        self.select_past = VariableSelection(config.num_observed + config.num_known, dim)
        self.select_future = VariableSelection(config.num_known, dim)
        self.encoder, self.decoder = nn.LSTM(dim, dim), nn.LSTM(dim, dim)
        self.enrichment = GatedResidualNetwork(dim, dim)
        self.attention = InterpretableAttention(config)
        self.head = nn.Linear(dim, len(config.quantiles))

    def __call__(self, batch: Batch) -> Float[Tensor, "B F Q"]:
        num_past = batch.observed.shape[1]
        static_BD = self.entity_embedding(batch.entity)
        contexts = {name: grn(static_BD) for name, grn in self.static.items()}
        known_past, known_future = ht.split(batch.known, [num_past], axis=1)
        past_BPV = ht.concat([batch.observed, known_past], axis=-1)
        past_BPD, _ = self.select_past(past_BPV, contexts["select"])
        future_BFD, _ = self.select_future(known_future, contexts["select"])
        encoded_BPD, state = self.encoder(past_BPD, (contexts["h"][None], contexts["c"][None]))
        decoded_BFD, _ = self.decoder(future_BFD, state)
        x_BTD = ht.concat([encoded_BPD + past_BPD, decoded_BFD + future_BFD], axis=1)
        x_BTD = self.enrichment(x_BTD, context=contexts["enrich"][:, None, :])
        x_BTD += self.attention(x_BTD)
        return self.head(x_BTD[:, num_past:])


def quantile_loss(
    predictions: Float[Tensor, "B F Q"], targets: Float[Tensor, "B F"], levels: Float[Tensor, "Q"]
) -> Float[Tensor, ""]:
    errors = targets[..., None] - predictions
    return ht.mean(ht.sum(ht.maximum(levels * errors, (levels - 1.0) * errors), axis=-1))


def main() -> None:
    config = TftConfig(num_entities=17, num_observed=4, num_known=2, model_dim=30, num_heads=5)
    model = TemporalFusionTransformer(config)
    batch_size, lookback, horizon = 7, 11, 8
    batch = Batch(
        entity=ht.random.randint(0, config.num_entities, (batch_size,)),
        observed=ht.random.normal((batch_size, lookback, config.num_observed)),
        known=ht.random.normal((batch_size, lookback + horizon, config.num_known)),
    )
    targets = ht.random.normal((batch_size, horizon))

    def loss_fn(model: TemporalFusionTransformer):
        predictions = model(batch)
        return quantile_loss(predictions, targets, ht.asarray(config.quantiles)), predictions

    (loss, predictions), grads = ht.value_and_grad(loss_fn, has_aux=True)(model)
    ht.optim.Adam(1e-3).step(model, grads)
    print(f"quantile loss {float(loss):.3f}, forecasts {predictions.shape}")


if __name__ == "__main__":
    main()
