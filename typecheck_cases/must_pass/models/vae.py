"""A convolutional variational autoencoder, and a vector quantiser for its codes."""

from typing import NamedTuple

from jaxtyping import Float, Int

import hesper_typed as ht
from hesper_typed import Tensor, nn

Image = Float[Tensor, "batch 1 12 12"]
Scalar = Float[Tensor, ""]


class Gaussian(NamedTuple):
    mean: Float[Tensor, "batch latent"]
    log_var: Float[Tensor, "batch latent"]

    def sample(self) -> Float[Tensor, "batch latent"]:
        return self.mean + ht.exp(0.5 * self.log_var) * ht.random.normal(self.mean.shape)

    def kl(self) -> Float[Tensor, " batch"]:
        return -0.5 * ht.sum(1 + self.log_var - self.mean**2 - ht.exp(self.log_var), axis=1)


class VAE(nn.Module):
    def __init__(self, latent: int, width: int = 4) -> None:
        super().__init__()
        self.width = width
        self.encoder = nn.Sequential(
            nn.Conv2d(1, width, 4, stride=2, padding=1),
            nn.relu,
            nn.Conv2d(width, 2 * width, 4, stride=2, padding=1),
            nn.relu,
        )
        flat = 2 * width * 3 * 3
        self.to_moments = nn.Linear(flat, 2 * latent)
        self.from_latent = nn.Linear(latent, flat)
        self.up1 = nn.ConvTranspose2d(2 * width, width, 3, stride=2, padding=1, output_padding=1)
        self.up2 = nn.ConvTranspose2d(width, 1, 4, stride=2, padding=1)

    def encode(self, x: Image) -> Gaussian:
        h = self.encoder(x)
        mean, log_var = ht.split(self.to_moments(h.reshape(h.shape[0], -1)), 2, axis=1)
        return Gaussian(mean, log_var)

    def decode(self, z: Float[Tensor, "batch latent"]) -> Image:
        h = nn.relu(self.from_latent(z)).reshape(-1, 2 * self.width, 3, 3)
        return self.up2(nn.relu(self.up1(h)))

    def __call__(self, x: Image) -> tuple[Image, Gaussian]:
        posterior = self.encode(x)
        return self.decode(posterior.sample()), posterior


def negative_elbo(model: VAE, x: Image, beta: float = 1.0) -> Scalar:
    logits, posterior = model(x)
    reconstruction = nn.binary_cross_entropy(logits, x, reduction="none").sum(axis=(1, 2, 3))
    return (reconstruction + beta * posterior.kl()).mean()


class Quantizer(nn.Module):
    def __init__(self, codes: int, dim: int) -> None:
        self.codes, self.dim = codes, dim
        self.codebook = ht.random.uniform((codes, dim), low=-1 / codes, high=1 / codes)

    def __call__(
        self, z: Float[Tensor, "b dim h w"]
    ) -> tuple[Float[Tensor, "b dim h w"], Int[Tensor, "b h w"], Scalar]:
        z = ht.moveaxis(z, 1, -1)
        flat = z.reshape(-1, self.dim)
        distances = (
            (flat**2).sum(axis=1, keepdims=True)
            + (self.codebook**2).sum(axis=1)
            - 2 * flat @ self.codebook.T
        )
        indices = distances.argmin(axis=1)
        quantized = (nn.one_hot(indices, self.codes) @ self.codebook).reshape(z.shape)
        commitment = nn.mse_loss(z, ht.stop_gradient(quantized))
        quantized = z + ht.stop_gradient(quantized - z)
        return quantized.transpose(0, 3, 1, 2), indices.reshape(z.shape[:-1]), commitment


def main() -> None:
    model = VAE(latent=5)
    images = (ht.random.uniform((6, 1, 12, 12)) > 0.5).astype(ht.float32)
    assert negative_elbo(model, images).item() > 0
    assert model.decode(ht.random.normal((2, 5))).shape == (2, 1, 12, 12)
    quantizer = Quantizer(codes=7, dim=8)
    quantized, indices, _ = quantizer(model.encoder(images))
    assert ht.allclose(quantizer.codebook[indices], quantized.transpose(0, 2, 3, 1), atol=1e-5)


if __name__ == "__main__":
    main()
