"""A prototypical few-shot network on made-up glyphs, written as a student's script."""

import numpy as np
from jaxtyping import Float, Int

import hesper_typed as ht
from hesper_typed import Tensor, nn

# hyperparameters
N_WAY = 5
K_SHOT = 3
N_QUERY = 4
IMG_H, IMG_W = 14, 18
HIDDEN = 6
EMB_SIZE = 13
LR = 0.003
EPISODES = 4


def make_dataset(n_classes, n_examples):
    # each class is one random pattern, and each example is that pattern plus noise
    patterns = np.random.rand(n_classes, 1, IMG_H, IMG_W) > 0.5
    noise = 0.4 * np.random.randn(n_classes, n_examples, IMG_H, IMG_W)
    return (patterns + noise).astype(np.float32)


def sample_episode(
    data: Float[np.ndarray, "classes examples h w"], n_way: int, k_shot: int, n_query: int
) -> tuple[Float[Tensor, "n_way k_shot 1 h w"], Float[Tensor, "n_way n_query 1 h w"]]:
    episode = []
    for c in np.random.choice(len(data), n_way, replace=False):
        idx = np.random.permutation(data.shape[1])[: k_shot + n_query]
        episode.append(data[c, idx])
    imgs = ht.asarray(np.array(episode))
    imgs = ht.expand_dims(imgs, 2)  # add the channel
    return imgs[:, :k_shot], imgs[:, k_shot:]


def conv_block(in_ch, out_ch):
    return nn.Sequential(
        nn.Conv2d(in_ch, out_ch, 3, padding=1),
        nn.BatchNorm2d(out_ch),
        nn.relu,
        lambda x: nn.max_pool2d(x, 2),
    )


class ProtoNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.block1 = conv_block(1, HIDDEN)
        self.block2 = conv_block(HIDDEN, HIDDEN * 2)
        # 14x18 -> 7x9 -> 3x4
        self.fc = nn.Linear(HIDDEN * 2 * (IMG_H // 4) * (IMG_W // 4), EMB_SIZE)

    def __call__(self, x: Float[Tensor, "batch 1 14 18"]) -> Float[Tensor, "batch emb"]:
        out = self.block1(x)
        out = self.block2(out)
        out = out.reshape(out.shape[0], -1)
        out = self.fc(out)
        return out


def euclidean_dist(a: Float[Tensor, "n d"], b: Float[Tensor, "m d"]) -> Float[Tensor, "n m"]:
    n = a.shape[0]
    m = b.shape[0]
    d = a.shape[1]
    a = ht.broadcast_to(a[:, None], (n, m, d))
    b = ht.broadcast_to(b[None], (n, m, d))
    return ht.pow(a - b, 2).sum(2)


def get_logits(
    model: ProtoNet,
    support: Float[Tensor, "n_way k_shot 1 14 18"],
    query: Float[Tensor, "n_way n_query 1 14 18"],
) -> Float[Tensor, "n_way*n_query n_way"]:
    n_way, k_shot = support.shape[0], support.shape[1]
    # one forward pass, so that batch norm sees both sets
    x = ht.concat([support.reshape(n_way * k_shot, *support.shape[2:]), query.flatten(0, 1)])
    z = model(x)
    prototypes = z[: n_way * k_shot].reshape(n_way, k_shot, -1).mean(1)
    z_query = z[n_way * k_shot :]
    return -euclidean_dist(z_query, prototypes)


def make_labels(n_way: int, n_query: int) -> Int[Tensor, "n_way*n_query"]:
    return ht.repeat(ht.arange(n_way), n_query)


def loss_fn(model, support, query):
    log_p = nn.log_softmax(get_logits(model, support, query), axis=1)
    y = make_labels(N_WAY, N_QUERY)
    loss = -log_p[ht.arange(len(y)), y].mean()
    acc = (log_p.argmax(1) == y).astype(ht.float32).mean()
    return loss, acc


def confusion_matrix(
    preds: Int[Tensor, "n"], labels: Int[Tensor, "n"], n_classes: int
) -> Float[Tensor, "n_classes n_classes"]:
    return nn.one_hot(labels, n_classes).T @ nn.one_hot(preds, n_classes)


def main() -> None:
    np.random.seed(0)
    ht.random.seed(0)
    train_data = make_dataset(17, 10)
    test_data = make_dataset(8, 10)
    model = ProtoNet()
    optimizer = ht.optim.Adam(LR)

    for episode in range(EPISODES):
        support, query = sample_episode(train_data, N_WAY, K_SHOT, N_QUERY)
        (loss, acc), grads = ht.value_and_grad(loss_fn, has_aux=True)(model, support, query)
        optimizer.step(model, grads)
        print("episode", episode, "loss", round(loss.item(), 3), "acc", round(acc.item(), 2))

    # test on new classes: 7-way 1-shot
    model.eval()
    support, query = sample_episode(test_data, 7, 1, 2)
    preds = get_logits(model, support, query).argmax(axis=1)
    cm = confusion_matrix(preds, make_labels(7, 2), 7)
    assert cm.sum().item() == 14
    print("test accuracy:", (cm * ht.eye(7)).sum().item() / 14)


if __name__ == "__main__":
    main()
