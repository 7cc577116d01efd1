"""A vector-quantised autoencoder with a moving-average codebook, configured by a dict."""

from dataclasses import dataclass

from jaxtyping import Float, Int

import hesper_typed as ht
from hesper_typed import Tensor, nn

Images = Float[Tensor, "batch channels height width"]
Latents = Float[Tensor, "batch latent rows cols"]
Codes = Int[Tensor, "batch rows cols"]
Scalar = Float[Tensor, ""]

CONFIG = {
    "in_channels": 3,
    "hidden_dims": [6, 10],
    "quantizer": {"num_embeddings": 13, "embedding_dim": 7, "beta": 0.25},
}


@dataclass
class QuantizerOutput:
    quantized: Latents
    codes: Codes
    loss: Scalar
    perplexity: Scalar


class VectorQuantizer(nn.Module):
    def __init__(self, num_embeddings: int, embedding_dim: int, beta: float, decay: float = 0.99):
        super().__init__()
        self.K = num_embeddings
        self.D = embedding_dim
        self.beta, self.decay = beta, decay
        self.embedding = nn.Embedding(self.K, self.D)
        self._cluster_size = ht.ones(self.K)
        self._embed_avg = self.embedding.weight.copy()

    def distances(self, flat: Float[Tensor, "n d"]) -> Float[Tensor, "n k"]:
        return (
            ht.sum(flat**2, axis=1, keepdims=True)
            + ht.sum(self.embedding.weight**2, axis=1)
            - 2 * ht.matmul(flat, self.embedding.weight.T)
        )

    def update(self, flat: Float[Tensor, "n d"], one_hot: Float[Tensor, "n k"]) -> None:
        self._cluster_size = self.decay * self._cluster_size + (1 - self.decay) * one_hot.sum(0)
        self._embed_avg = self.decay * self._embed_avg + (1 - self.decay) * (one_hot.T @ flat)
        n = self._cluster_size.sum()
        smoothed = (self._cluster_size + 1e-5) / (n + self.K * 1e-5) * n
        self.embedding.weight = self._embed_avg / smoothed[:, None]

    def lookup(self, codes: Codes) -> Latents:
        return ht.moveaxis(self.embedding(codes), -1, 1)

    def __call__(self, latents: Latents) -> QuantizerOutput:
        latents = latents.transpose(0, 2, 3, 1)
        latents_shape = latents.shape
        flat = latents.reshape(-1, self.D)
        inds = ht.argmin(self.distances(flat), axis=1)
        one_hot = nn.one_hot(inds, self.K)
        quantized = (one_hot @ self.embedding.weight).reshape(latents_shape)
        if self.training:
            self.update(ht.stop_gradient(flat), one_hot)
        loss = self.beta * nn.mse_loss(ht.stop_gradient(quantized), latents)
        quantized = latents + ht.stop_gradient(quantized - latents)
        probs = one_hot.mean(axis=0)
        return QuantizerOutput(
            quantized=quantized.transpose(0, 3, 1, 2),
            codes=inds.reshape(latents_shape[:-1]),
            loss=loss,
            perplexity=ht.exp(-ht.sum(probs * ht.log(probs + 1e-10))),
        )


class Residual(nn.Module):
    def __init__(self, *layers):
        super().__init__()
        self.fn = nn.Sequential(*layers)

    def __call__(self, x):
        return x + self.fn(x)


class VQVAE(nn.Module):
    def __init__(self, cfg: dict):
        super().__init__()
        in_channels = cfg["in_channels"]
        embedding_dim = cfg["quantizer"]["embedding_dim"]

        modules = []
        for h_dim in cfg["hidden_dims"]:
            modules.extend([nn.Conv2d(in_channels, h_dim, 4, stride=2, padding=1), nn.leaky_relu])
            in_channels = h_dim
        modules.append(Residual(nn.Conv2d(in_channels, in_channels, 3, padding="same"), nn.relu))
        modules.append(nn.Conv2d(in_channels, embedding_dim, kernel_size=1))
        self.encoder = nn.Sequential(*modules)

        self.vq_layer = VectorQuantizer(**cfg["quantizer"])

        widths = [*cfg["hidden_dims"][::-1], cfg["in_channels"]]
        self.decoder = nn.Sequential(nn.Conv2d(embedding_dim, widths[0], 3, padding=1))
        for i in range(len(widths) - 1):
            self.decoder.append(nn.leaky_relu)
            self.decoder.append(nn.ConvTranspose2d(widths[i], widths[i + 1], 4, 2, 1))

    def decode_code(self, codes: Codes) -> Images:
        return ht.tanh(self.decoder(self.vq_layer.lookup(codes)))

    def __call__(self, images: Images) -> tuple[Images, QuantizerOutput]:
        assert images.shape[-2] % 4 == 0 and images.shape[-1] % 4 == 0
        out = self.vq_layer(self.encoder(images))
        return ht.tanh(self.decoder(out.quantized)), out


def loss_function(recons: Images, images: Images, out: QuantizerOutput) -> dict[str, Tensor]:
    recons_loss = nn.mse_loss(recons, images)
    return {"loss": recons_loss + out.loss, "recons": recons_loss, "perplexity": out.perplexity}


def main():
    model = VQVAE(CONFIG)
    images = ht.random.uniform((2, 3, 20, 36), -1.0, 1.0)
    recons, out = model(images)
    print({name: value.item() for name, value in loss_function(recons, images, out).items()})
    assert model.decode_code(out.codes).shape == images.shape
    print(model.decode_code(ht.random.randint(0, 13, (1, 4, 11))).numpy().shape)


if __name__ == "__main__":
    main()
