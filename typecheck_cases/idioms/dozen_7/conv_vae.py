"""A convolutional VAE, written as a student's homework script."""

import numpy as np
from jaxtyping import Float

import hesper_typed as ht
from hesper_typed import Tensor, nn

# hyperparameters
BATCH_SIZE = 5
LATENT_DIM = 9
EPOCHS = 2
LR = 0.002
BETA = 0.5
IMG_H = 20
IMG_W = 28


def make_fake_data(n):
    # white boxes on black, until the real dataset loads
    rng = np.random.default_rng(42)
    imgs = np.zeros((n, IMG_H, IMG_W))
    for i in range(n):
        r = rng.integers(0, IMG_H - 6)
        c = rng.integers(0, IMG_W - 6)
        imgs[i, r : r + 6, c : c + 6] = 255
    return imgs


class Encoder(nn.Module):
    def __init__(self, latent_dim):
        super().__init__()
        self.conv1 = nn.Conv2d(1, 6, 4, 2, 1)  # 20x28 -> 10x14
        self.conv2 = nn.Conv2d(6, 12, 4, 2, 1)  # -> 5x7
        self.conv3 = nn.Conv2d(12, 17, 3, stride=2, padding=1)  # -> 3x4
        self.bn = nn.BatchNorm2d(12)
        self.fc_mu = nn.Linear(17 * 3 * 4, latent_dim)
        self.fc_logvar = nn.Linear(17 * 3 * 4, latent_dim)

    def __call__(
        self, x: Float[Tensor, "batch 1 20 28"]
    ) -> tuple[Float[Tensor, "batch latent"], Float[Tensor, "batch latent"]]:
        x = nn.relu(self.conv1(x))
        x = nn.relu(self.bn(self.conv2(x)))
        x = nn.relu(self.conv3(x))
        x = x.reshape(x.shape[0], -1)  # flatten
        return self.fc_mu(x), self.fc_logvar(x)


class Decoder(nn.Module):
    def __init__(self, latent_dim):
        super().__init__()
        self.fc = nn.Linear(latent_dim, 204)
        self.net = nn.Sequential(
            nn.ConvTranspose2d(17, 12, 3, stride=2, padding=1),  # -> 5x7
            nn.relu,
            nn.ConvTranspose2d(12, 6, 3, stride=2, padding=1, output_padding=1),  # -> 10x14
            nn.relu,
            nn.ConvTranspose2d(6, 1, 4, 2, 1),  # -> 20x28
        )

    def __call__(self, z: Float[Tensor, "batch latent"]) -> Float[Tensor, "batch 1 height width"]:
        out = nn.relu(self.fc(z))
        out = out.reshape(-1, 17, 3, 4)
        out = self.net(out)
        return out  # logits, no sigmoid here!


class VAE(nn.Module):
    def __init__(self, latent_dim=LATENT_DIM):
        super().__init__()
        self.encoder = Encoder(latent_dim)
        self.decoder = Decoder(latent_dim)

    def reparameterize(self, mu, logvar):
        std = ht.exp(0.5 * logvar)
        eps = ht.random.normal(std.shape)
        return mu + eps * std

    def __call__(self, x: Float[Tensor, "batch channels height width"]):
        mu, logvar = self.encoder(x)
        z = self.reparameterize(mu, logvar)
        return self.decoder(z), mu, logvar


def loss_function(model: VAE, x: Float[Tensor, "batch 1 height width"]):
    recon, mu, logvar = model(x)
    bce = nn.binary_cross_entropy(
        recon.reshape(-1, IMG_H * IMG_W), x.reshape(-1, IMG_H * IMG_W), reduction="none"
    )
    bce = bce.sum(1)
    kld = -0.5 * ht.sum(1 + logvar - mu**2 - ht.exp(logvar), axis=1)
    return (bce + BETA * kld).mean(), {"bce": bce.mean(), "kld": kld.mean()}


def interpolate(
    model: VAE, img1: Float[Tensor, "1 h w"], img2: Float[Tensor, "1 h w"], steps: int = 8
) -> Float[Tensor, "h steps*w"]:
    mu, _ = model.encoder(ht.stack([img1, img2]))
    alphas = ht.linspace(0, 1, steps).reshape(-1, 1)
    z = (1 - alphas) * mu[0] + alphas * mu[1]
    imgs = nn.sigmoid(model.decoder(z))
    return ht.concat([imgs[i].squeeze() for i in range(steps)], axis=1)  # side by side


def main() -> None:
    ht.random.seed(42)
    X_train = ht.asarray(make_fake_data(13) / 255.0)
    X_train = X_train[:, None, :, :]  # add the channel
    model = VAE()
    optimizer = ht.optim.Adam(lr=LR)

    losses = []
    for epoch in range(EPOCHS):
        total = 0.0
        X_train = X_train[ht.random.permutation(len(X_train))]
        for i in range(0, len(X_train), BATCH_SIZE):
            x = X_train[i : i + BATCH_SIZE]
            (loss, parts), grads = ht.value_and_grad(loss_function, has_aux=True)(model, x)
            optimizer.step(model, grads)
            total += loss.item() * len(x)
        losses.append(total / len(X_train))
        print("epoch", epoch + 1, "loss", losses[-1], "kld", parts["kld"].item())

    model.eval()
    strip = interpolate(model, X_train[0], X_train[1], steps=11)
    assert strip.shape == (IMG_H, 11 * IMG_W)
    assert losses[-1] < losses[0]


if __name__ == "__main__":
    main()
