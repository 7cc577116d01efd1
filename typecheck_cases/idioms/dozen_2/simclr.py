"""Contrastive pre-training on two augmented views, with a trainer object and a jitted step."""

from typing import Protocol

from jaxtyping import Float32, Int32

import hesper_typed as ht
from hesper_typed import nn

Array = ht.Tensor


class Transform(Protocol):
    def __call__(self, images: Float32[Array, "n c h w"], /) -> Float32[Array, "n c _ _"]: ...


class RandomCrop:
    def __init__(self, size: int):
        self.size = size

    def __call__(self, images: Float32[Array, "n c h w"]) -> Float32[Array, "n c side side"]:
        height, width = images.shape[-2:]
        top = ht.random.randint(0, height - self.size + 1).item()
        left = ht.random.randint(0, width - self.size + 1).item()
        return images[..., top : top + self.size, left : left + self.size]


def random_flip(images: Float32[Array, "n c h w"]) -> Float32[Array, "n c h w"]:
    flip = ht.random.uniform((len(images), 1, 1, 1)) < 0.5
    return ht.where(flip, images[:, :, :, ::-1], images)


def color_jitter(images: Float32[Array, "n 3 h w"]) -> Float32[Array, "n 3 h w"]:
    r, g, b = ht.unstack(images, axis=-3)
    gray = ht.expand_dims(0.2989 * r + 0.587 * g + 0.114 * b, axis=-3)
    ratio = ht.random.uniform(images.shape[:1], 0.6, 1.4).reshape([-1] + [1] * 3)
    return ht.clip(ratio * images + (1 - ratio) * gray, 0.0, 1.0)


class ViewGenerator:
    def __init__(self, transforms: list[Transform], n_views: int = 2):
        self.transforms = transforms
        self.n_views = n_views

    def augment(self, x: Array) -> Array:
        for transform in self.transforms:
            x = transform(x)
        return x

    def __call__(self, x: Array) -> list[Array]:
        return [self.augment(x) for _ in range(self.n_views)]


class ConvNet(nn.Module):
    def __init__(self, width: int = 7, num_classes: int = 1000):
        super().__init__()
        self.features = nn.Sequential(
            nn.Conv2d(3, width, 3, padding=1),
            nn.BatchNorm2d(width),
            nn.relu,
            lambda x: nn.avg_pool2d(x, 2),
            nn.Conv2d(width, 2 * width, 3),
        )
        self.fc = nn.Linear(2 * width, num_classes)

    def __call__(self, x):
        return self.fc(self.features(x).mean((-2, -1)))


class SimCLR(nn.Module):
    def __init__(self, base_encoder, out_dim: int):
        super().__init__()
        self.backbone = base_encoder()
        self.n_features = self.backbone.fc.in_features
        self.backbone.fc = nn.Identity()
        self.projector = nn.Sequential(
            nn.Linear(self.n_features, self.n_features, bias=False),
            nn.relu,
            nn.Linear(self.n_features, out_dim),
        )

    def __call__(self, x: Float32[Array, "n 3 h w"]) -> Float32[Array, "n z"]:
        return self.projector(self.backbone(x))


def info_nce(
    features: Float32[Array, "views z"], batch_size: int, temperature: float = 0.07
) -> tuple[Float32[Array, "views views-1"], Int32[Array, " views"]]:
    labels = ht.concat([ht.arange(batch_size) for _ in range(2)], axis=0)
    labels = labels[None] == labels[:, None]
    features = nn.normalize(features, axis=1)
    similarity = ht.matmul(features, features.T)
    mask = ht.eye(labels.shape[0], dtype=ht.bool)
    labels = labels[~mask].reshape(labels.shape[0], -1)
    similarity = similarity[~mask].reshape(similarity.shape[0], -1)
    positives = similarity[labels].reshape(labels.shape[0], -1)
    negatives = similarity[~labels].reshape(similarity.shape[0], -1)
    logits = ht.concat([positives, negatives], axis=1)
    return logits / temperature, ht.zeros(logits.shape[0], dtype=ht.int32)


def nt_xent(z1: Float32[Array, "n z"], z2: Float32[Array, "n z"], tau=0.5) -> Float32[Array, ""]:
    n = z1.shape[0]
    z = nn.normalize(ht.concat((z1, z2)))
    sim = (z[:, None, :] * z[None, :, :]).sum(-1) / tau - 1e9 * ht.eye(2 * n)
    positive = sim[ht.arange(2 * n), ht.roll(ht.arange(2 * n), n)]
    return (ht.logsumexp(sim, axis=-1) - positive).mean()


class Trainer:
    def __init__(self, **kwargs):
        self.model = kwargs["model"]
        self.optimizer = kwargs["optimizer"]
        self.step = ht.jit(self._step)

    def _step(self, views: list[Array]) -> Array:
        def loss_fn(model):
            return nt_xent(*ht.split(model(ht.concat(views, axis=0)), 2))

        loss, grads = ht.value_and_grad(loss_fn)(self.model)
        self.optimizer.step(self.model, grads)
        return loss


def main():
    model = SimCLR(ConvNet, out_dim=6)
    trainer = Trainer(model=model, optimizer=ht.optim.SGD(0.05, momentum=0.9))
    views = ViewGenerator([RandomCrop(9), random_flip, color_jitter])
    images = ht.random.uniform((5, 3, 11, 13))
    print([trainer.step(views(images)).item() for _ in range(2)])
    logits, labels = info_nce(model.eval()(ht.concat(views(images))), batch_size=5)
    print(nn.cross_entropy(logits, labels).item(), model.backbone(images).shape)


if __name__ == "__main__":
    main()
