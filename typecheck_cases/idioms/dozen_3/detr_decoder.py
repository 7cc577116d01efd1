"""DETR's decoder, heads and matching cost: bare tensors, sequence first, argparse options."""

import copy
import math
from argparse import Namespace

import numpy as np

import hesper_typed as ht
from hesper_typed import Tensor, nn


def _get_clones(module, N):
    return [copy.deepcopy(module) for _ in range(N)]


def box_cxcywh_to_xyxy(x: Tensor) -> Tensor:
    cx, cy, w, h = ht.unstack(x, axis=-1)
    return ht.stack([cx - w / 2, cy - h / 2, cx + w / 2, cy + h / 2], axis=-1)


def box_iou(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    area1, area2 = ((b[:, 2:] - b[:, :2]).prod(-1) for b in (boxes1, boxes2))
    lt = ht.maximum(boxes1[:, None, :2], boxes2[:, :2])  # [N,M,2]
    rb = ht.minimum(boxes1[:, None, 2:], boxes2[:, 2:])
    wh = ht.clip(rb - lt, min=0)
    inter = wh[:, :, 0] * wh[:, :, 1]
    return inter / (area1[:, None] + area2 - inter)


def sine_position(mask: Tensor, num_pos_feats: int) -> Tensor:
    dim_t = ht.arange(num_pos_feats, dtype=ht.float32)
    dim_t = 10000 ** (2 * (dim_t // 2) / num_pos_feats)
    parts = []
    for axis in (1, 2):
        embed = (~mask).astype(ht.float32).cumsum(axis)
        embed = 2 * math.pi * embed / (embed.max(axis, keepdims=True) + 1e-6)
        pos = embed[:, :, :, None] / dim_t
        parts.append(ht.stack((ht.sin(pos[..., 0::2]), ht.cos(pos[..., 1::2])), axis=4).flatten(3))
    return ht.concat(parts, axis=3).transpose(0, 3, 1, 2)


class Attention(nn.Module):
    def __init__(self, d_model: int, nhead: int):
        self.nhead = nhead
        self.q, self.k, self.v, self.out = _get_clones(nn.Linear(d_model, d_model), 4)

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, padding: Tensor | None = None):
        tgt_len, bsz, embed_dim = query.shape
        head_dim = embed_dim // self.nhead
        q = self.q(query).reshape(tgt_len, bsz * self.nhead, head_dim).swapaxes(0, 1)
        k = self.k(key).reshape(-1, bsz * self.nhead, head_dim).swapaxes(0, 1)
        v = self.v(value).reshape(-1, bsz * self.nhead, head_dim).swapaxes(0, 1)
        src_len = k.shape[1]
        weights = q @ k.swapaxes(1, 2) / math.sqrt(head_dim)
        if padding is not None:
            weights = weights.reshape(bsz, self.nhead, tgt_len, src_len)
            weights = ht.where(padding[:, None, None], float("-inf"), weights)
            weights = weights.reshape(bsz * self.nhead, tgt_len, src_len)
        output = nn.softmax(weights) @ v
        return self.out(output.swapaxes(0, 1).reshape(tgt_len, bsz, embed_dim))


class DecoderLayer(nn.Module):
    def __init__(self, d_model, nhead, dim_feedforward=2048):
        self.self_attn, self.cross_attn = Attention(d_model, nhead), Attention(d_model, nhead)
        self.linear1 = nn.Linear(d_model, dim_feedforward)
        self.linear2 = nn.Linear(dim_feedforward, d_model)
        self.norms = _get_clones(nn.LayerNorm(d_model), 3)

    def with_pos_embed(self, tensor, pos: Tensor | None):
        return tensor if pos is None else tensor + pos

    def __call__(self, tgt, memory, padding=None, pos=None, query_pos=None):
        q = k = self.with_pos_embed(tgt, query_pos)
        tgt = self.norms[0](tgt + self.self_attn(q, k, value=tgt))
        q, k = self.with_pos_embed(tgt, query_pos), self.with_pos_embed(memory, pos)
        tgt = self.norms[1](tgt + self.cross_attn(q, k, value=memory, padding=padding))
        return self.norms[2](tgt + self.linear2(nn.relu(self.linear1(tgt))))


class DETR(nn.Module):
    def __init__(self, args: Namespace):
        hidden_dim = self.hidden_dim = args.hidden_dim
        self.input_proj = nn.Conv2d(args.num_channels, hidden_dim, kernel_size=1)
        self.query_embed = nn.Embedding(args.num_queries, hidden_dim)
        self.layers = _get_clones(DecoderLayer(hidden_dim, args.nheads, args.ffn), args.dec_layers)
        self.class_embed = nn.Linear(hidden_dim, args.num_classes + 1)
        self.bbox_embed = nn.Linear(hidden_dim, 4)

    def __call__(self, src: Tensor, mask: Tensor) -> dict[str, Tensor]:
        bs = src.shape[0]
        memory = self.input_proj(src).flatten(2).transpose(2, 0, 1)
        pos = sine_position(mask, self.hidden_dim // 2).flatten(2).transpose(2, 0, 1)
        query_pos = ht.tile(self.query_embed.weight[:, None], (1, bs, 1))
        output = ht.zeros_like(query_pos)
        intermediate = []
        for layer in self.layers:
            output = layer(output, memory, mask.flatten(1), pos=pos, query_pos=query_pos)
            intermediate.append(output)
        hs = ht.stack(intermediate).swapaxes(1, 2)
        logits, coords = self.class_embed(hs), nn.sigmoid(self.bbox_embed(hs))
        return {"pred_logits": logits[-1], "pred_boxes": coords[-1], "aux_logits": logits[:-1]}


def match(outputs: dict[str, Tensor], targets: list[dict[str, Tensor]]) -> list[Tensor]:
    bs, num_queries = outputs["pred_logits"].shape[:2]
    out_prob = nn.softmax(outputs["pred_logits"].flatten(0, 1), -1)
    out_bbox = outputs["pred_boxes"].flatten(0, 1)
    tgt_ids = ht.concat([v["labels"] for v in targets])
    tgt_bbox = ht.concat([v["boxes"] for v in targets])
    cost_bbox = abs(out_bbox[:, None] - tgt_bbox[None]).sum(-1)
    cost_iou = -box_iou(box_cxcywh_to_xyxy(out_bbox), box_cxcywh_to_xyxy(tgt_bbox))
    C = (5 * cost_bbox - out_prob[:, tgt_ids] + 2 * cost_iou).reshape(bs, num_queries, -1)
    offsets = np.cumsum([len(v["boxes"]) for v in targets])[:-1].tolist()
    return [c[i].argmin(0) for i, c in enumerate(ht.split(C, offsets, axis=-1))]


def main():
    args = Namespace(hidden_dim=24, nheads=4, ffn=19, dec_layers=2, num_queries=9)
    args.num_channels, args.num_classes = 13, 10
    mask = np.zeros((3, 5, 7), dtype=bool)
    mask[1, :, 4:] = True
    outputs = DETR(args)(ht.random.normal((3, 13, 5, 7)), ht.asarray(mask))
    targets = [
        {"labels": ht.random.randint(0, 10, (n,)), "boxes": ht.random.uniform((n, 4), 0.2, 0.6)}
        for n in (2, 1, 5)
    ]
    for i, (rows, target) in enumerate(zip(match(outputs, targets), targets, strict=True)):
        print(nn.l1_loss(outputs["pred_boxes"][i, rows], target["boxes"]))


if __name__ == "__main__":
    main()
