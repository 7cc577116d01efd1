"""A capsule network with routing by agreement, as a student's script with global constants."""

from jaxtyping import Float, Int

import hesper_typed as ht
from hesper_typed import Tensor, nn

BATCH_SIZE = 4
IMG_SIZE = 17
NUM_CLASSES = 7
CONV_CHANNELS = 12
PRIMARY_CHANNELS = 2
PRIMARY_DIM = 6
DIGIT_DIM = 9
NUM_ROUTING = 3
GRID = (IMG_SIZE - 4 - 5) // 2 + 1  # after the two 5x5 convs
NUM_ROUTES = PRIMARY_CHANNELS * GRID * GRID


def squash(s, dim=-1):
    sq_norm = (s**2).sum(dim, keepdims=True)
    return sq_norm / (1 + sq_norm) * s / ht.sqrt(sq_norm + 1e-8)


class PrimaryCaps(nn.Module):
    def __init__(self):
        super().__init__()
        self.capsules = [
            nn.Conv2d(CONV_CHANNELS, PRIMARY_CHANNELS, 5, 2) for _ in range(PRIMARY_DIM)
        ]

    def __call__(self, x: Float[Tensor, "batch 12 13 13"]) -> Float[Tensor, "batch 50 6"]:
        outputs = [capsule(x).reshape(x.shape[0], -1, 1) for capsule in self.capsules]
        outputs = ht.concat(outputs, axis=-1)
        return squash(outputs)


class DigitCaps(nn.Module):
    def __init__(self):
        super().__init__()
        self.W = 0.3 * ht.random.normal((1, NUM_ROUTES, NUM_CLASSES, DIGIT_DIM, PRIMARY_DIM))

    def __call__(
        self, u: Float[Tensor, "batch routes in_dim"]
    ) -> Float[Tensor, "batch classes out_dim"]:
        batch_size = u.shape[0]
        u = ht.stack([u] * NUM_CLASSES, axis=2)
        u = ht.expand_dims(u, 4)
        W = ht.concat([self.W] * batch_size, axis=0)
        u_hat = ht.matmul(W, u)  # (batch, routes, classes, out_dim, 1)

        b_ij = ht.zeros((batch_size, NUM_ROUTES, NUM_CLASSES, 1, 1))
        for i in range(NUM_ROUTING):
            c_ij = nn.softmax(b_ij, axis=2)
            s_j = (c_ij * u_hat).sum(axis=1, keepdims=True)
            v_j = squash(s_j, dim=3)
            # no need to update b on the last round
            if i < NUM_ROUTING - 1:
                agreement = ht.matmul(u_hat.swapaxes(3, 4), v_j)
                b_ij = b_ij + ht.stop_gradient(agreement)

        return v_j.squeeze(1).squeeze(-1)


class CapsNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1 = nn.Conv2d(1, CONV_CHANNELS, 5)
        self.primary = PrimaryCaps()
        self.digits = DigitCaps()
        self.decoder = nn.Sequential(
            nn.Linear(DIGIT_DIM * NUM_CLASSES, 40),
            nn.relu,
            nn.Linear(40, IMG_SIZE**2),
            nn.sigmoid,
        )

    def __call__(
        self, x: Float[Tensor, "batch 1 17 17"], y: Float[Tensor, "batch 7"] | None = None
    ) -> tuple[Float[Tensor, "batch 7"], Float[Tensor, "batch 1 17 17"]]:
        out = nn.relu(self.conv1(x))
        out = self.primary(out)
        out = self.digits(out)
        lengths = (out**2).sum(-1) ** 0.5

        if y is None:
            # at test time, reconstruct from the longest capsule
            y = ht.eye(NUM_CLASSES)[lengths.argmax(1)]

        recon = self.decoder((out * y[:, :, None]).reshape(out.shape[0], -1))
        return lengths, recon.reshape(-1, 1, IMG_SIZE, IMG_SIZE)


def capsule_loss(
    model: CapsNet, images: Float[Tensor, "batch 1 17 17"], labels: Int[Tensor, "batch"]
) -> Float[Tensor, ""]:
    labels = nn.one_hot(labels, NUM_CLASSES)
    lengths, recon = model(images, labels)
    left = nn.relu(0.9 - lengths) ** 2
    right = nn.relu(lengths - 0.1) ** 2
    margin_loss = (labels * left + 0.5 * (1.0 - labels) * right).sum()
    recon_loss = nn.mse_loss(recon, images, reduction="sum")
    return (margin_loss + 0.0005 * recon_loss) / len(images)


def main() -> None:
    model = CapsNet()
    optimizer = ht.optim.Adam()
    images = ht.random.uniform((BATCH_SIZE, 1, IMG_SIZE, IMG_SIZE))
    labels = ht.random.randint(0, NUM_CLASSES, (BATCH_SIZE,))

    for epoch in range(3):
        loss, grads = ht.value_and_grad(capsule_loss)(model, images, labels)
        optimizer.step(model, grads)
        preds, _ = model(images)
        correct = (preds.argmax(1) == labels).sum().item()
        print("epoch", epoch, "loss", loss.item(), "acc", correct / BATCH_SIZE)


if __name__ == "__main__":
    main()
