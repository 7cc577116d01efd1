"""A RetinaNet head over a feature pyramid, with anchors, matching, losses and suppression."""

import math
from typing import TypedDict

from jaxtyping import Float, Int

import hesper_typed as ht
from hesper_typed import Tensor, nn


class Target(TypedDict):
    boxes: Float[Tensor, "objects 4"]
    labels: Int[Tensor, " objects"]


def box_area(boxes: Float[Tensor, "*n 4"]) -> Float[Tensor, "*n"]:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def box_iou(boxes1: Float[Tensor, "N 4"], boxes2: Float[Tensor, "M 4"]) -> Float[Tensor, "N M"]:
    lt = ht.maximum(boxes1[:, None, :2], boxes2[:, :2])
    rb = ht.minimum(boxes1[:, None, 2:], boxes2[:, 2:])
    inter = ht.clip(rb - lt, min=0).prod(axis=2)
    return inter / (box_area(boxes1)[:, None] + box_area(boxes2) - inter)


def encode(boxes: Float[Tensor, "N 4"], anchors: Float[Tensor, "N 4"]) -> Float[Tensor, "N 4"]:
    size = anchors[:, 2:] - anchors[:, :2]
    shift = (boxes[:, :2] + boxes[:, 2:] - anchors[:, :2] - anchors[:, 2:]) / 2
    return ht.concat([shift / size, ht.log((boxes[:, 2:] - boxes[:, :2]) / size)], axis=1)


def decode(deltas: Float[Tensor, "N 4"], anchors: Float[Tensor, "N 4"]) -> Float[Tensor, "N 4"]:
    x1, y1, x2, y2 = ht.unstack(anchors, axis=-1)
    dx, dy, dw, dh = deltas.T
    cx, cy = (x1 + x2) / 2 + dx * (x2 - x1), (y1 + y2) / 2 + dy * (y2 - y1)
    w, h = ht.exp(dw) * (x2 - x1), ht.exp(dh) * (y2 - y1)
    return ht.stack((cx - 0.5 * w, cy - 0.5 * h, cx + 0.5 * w, cy + 0.5 * h), axis=-1)


def nms(boxes: Float[Tensor, "N 4"], scores: Float[Tensor, " N"], iou: float) -> Int[Tensor, " K"]:
    order = ht.argsort(scores, descending=True)
    keep = []
    while order.size > 0:
        keep.append(int(order[0]))
        if order.size == 1:
            break
        overlap = box_iou(boxes[order[:1]], boxes[order[1:]])[0]
        order = order[1:][overlap <= iou]
    return ht.asarray(keep, dtype=ht.int32)


class AnchorGenerator:
    def __init__(self, strides=(8, 16), aspect_ratios=(0.5, 1.0, 2.0)):
        self.strides = strides
        self.num_anchors = len(aspect_ratios)
        hs = ht.sqrt(ht.asarray(aspect_ratios))
        self.cell = ht.stack([-1 / hs, -hs, 1 / hs, hs], axis=1)

    def __call__(self, features: list[Tensor]) -> Float[Tensor, "anchors 4"]:
        anchors = []
        for feature, stride in zip(features, self.strides, strict=True):
            height, width = feature.shape[-2:]
            ys, xs = ht.meshgrid(ht.arange(height), ht.arange(width), indexing="ij")
            xs, ys = xs.reshape(-1), ys.reshape(-1)
            shifts = ht.stack((xs, ys, xs, ys), axis=1).astype(ht.float32)
            level = shifts.reshape(-1, 1, 4) + self.cell.reshape(1, -1, 4)
            anchors.append(stride * level.reshape(-1, 4))
        return ht.concat(anchors)


def permute_to_N_HWA_K(tensor: Tensor, K: int) -> Tensor:
    assert tensor.ndim == 4, tensor.shape
    N, _, H, W = tensor.shape
    return tensor.reshape(N, -1, K, H, W).transpose(0, 3, 4, 1, 2).reshape(N, -1, K)


class RetinaHead(nn.Module):
    def __init__(self, in_channels: list[int], width: int, num_anchors: int, num_classes: int):
        super().__init__()
        self.num_classes = num_classes
        self.lateral = [nn.Conv2d(c, width, 1) for c in in_channels]
        self.cls_score = nn.Conv2d(width, num_anchors * num_classes, 3, padding=1)
        self.cls_score.bias = ht.full(num_anchors * num_classes, -math.log(99))
        self.bbox_pred = nn.Conv2d(width, num_anchors * 4, 3, padding=1)

    def __call__(
        self, features: list[Float[Tensor, "batch _ _ _"]]
    ) -> tuple[Float[Tensor, "batch anchors num_classes"], Float[Tensor, "batch anchors 4"]]:
        levels = [conv(f) for conv, f in zip(self.lateral, features, strict=True)]
        for i in range(len(levels) - 1, 0, -1):
            h, w = levels[i - 1].shape[2:]
            levels[i - 1] += nn.upsample(levels[i], 2)[..., :h, :w]
        logits = [permute_to_N_HWA_K(self.cls_score(x), self.num_classes) for x in levels]
        deltas = [permute_to_N_HWA_K(self.bbox_pred(x), 4) for x in levels]
        return ht.concat(logits, axis=1), ht.concat(deltas, axis=1)


def compute_loss(logits: Tensor, deltas: Tensor, anchors: Tensor, targets: list[Target]):
    total = 0.0
    for image_logits, image_deltas, target in zip(logits, deltas, targets, strict=True):
        quality = box_iou(target["boxes"], anchors)
        matched, foreground = quality.argmax(axis=0), quality.max(axis=0) >= 0.3
        onehot = nn.one_hot(target["labels"][matched], logits.shape[-1]) * foreground[:, None]
        ce = nn.binary_cross_entropy(image_logits, onehot, reduction="none")
        focal = (ce * ht.abs(onehot - nn.sigmoid(image_logits)) ** 2).sum()
        wanted = encode(target["boxes"][matched[foreground]], anchors[foreground])
        box = nn.l1_loss(image_deltas[foreground, :], wanted, reduction="sum")
        total += (focal + box) / max(1, int(foreground.sum()))
    return total / len(targets)


def main():
    ht.random.seed(0)
    features = [ht.random.normal((2, 6, 5, 9)), ht.random.normal((2, 11, 3, 5))]
    generator = AnchorGenerator()
    head = RetinaHead([6, 11], 10, generator.num_anchors, num_classes=7)
    logits, deltas = head(features)
    anchors = generator(features)
    boxes = ht.asarray([[2.0, 3.0, 19.0, 17.0], [30.0, 4.0, 62.0, 33.0], [9.0, 9.0, 25.0, 30.0]])
    targets: list[Target] = [
        {"boxes": boxes, "labels": ht.asarray([6, 0, 3])},
        {"boxes": boxes[1:2], "labels": ht.asarray([5])},
    ]
    print(float(compute_loss(logits, deltas, anchors, targets)))
    scores, top = ht.topk(nn.sigmoid(logits[0]).flatten(), 13)
    which, labels = top // head.num_classes, top % head.num_classes
    keep = nms(decode(deltas[0][which], anchors[which]), scores, 0.5)
    print(labels[keep].tolist())


if __name__ == "__main__":
    main()
