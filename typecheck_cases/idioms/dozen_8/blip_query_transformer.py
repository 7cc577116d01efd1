"""A BLIP-like query transformer with contrastive and matching losses, in the habits of LAVIS."""

from typing import Any, TypedDict

from jaxtyping import Bool, Float, Int

import hesper_typed as ht
from hesper_typed import Tensor, nn


class Samples(TypedDict):
    image: Float[Tensor, "bs 3 H W"]
    text_ids: Int[Tensor, "bs txt_len"]


class QformerLayer(nn.Module):
    def __init__(self, width: int, vision_width: int, num_heads: int, has_cross: bool):
        super().__init__()
        self.attention = nn.MultiHeadAttention(width, num_heads)
        self.has_cross_attention = has_cross
        if has_cross:
            self.vision_kv = nn.Linear(vision_width, width)
            self.crossattention = nn.MultiHeadAttention(width, num_heads)
        self.ffn_query = self.init_ffn(width)
        self.ffn_text = self.init_ffn(width)
        self.ln_attn, self.ln_out = nn.LayerNorm(width), nn.LayerNorm(width)

    @staticmethod
    def init_ffn(width: int) -> nn.Sequential:
        return nn.Sequential(nn.Linear(width, width * 4), nn.gelu, nn.Linear(width * 4, width))

    def __call__(
        self,
        hidden: Float[Tensor, "bs seq width"],
        atts: Bool[Tensor, "bs seq"],
        image_embeds: Float[Tensor, "bs num_patches vision_width"] | None = None,
        query_length: int = 0,
    ) -> Float[Tensor, "bs seq width"]:
        hidden = self.ln_attn(hidden + self.attention(hidden, mask=atts[:, None, None, :]))
        if query_length == 0:
            return self.ln_out(hidden + self.ffn_text(hidden))

        query = hidden[:, :query_length, :]
        if self.has_cross_attention:
            assert image_embeds is not None, "cross-attention layers need image_embeds"
            query = query + self.crossattention(query, self.vision_kv(image_embeds))
        output = query + self.ffn_query(query)
        if hidden.shape[1] > query_length:
            text = hidden[:, query_length:, :]
            output = ht.concat([output, text + self.ffn_text(text)], axis=1)
        return self.ln_out(output)


class QueryPretrainer(nn.Module):
    def __init__(self, vision_width=1408, width=768, num_query_token=32, embed_dim=256, depth=3):
        super().__init__()
        self.visual_encoder = nn.Conv2d(3, vision_width, kernel_size=4, stride=4).freeze()
        self.ln_vision = nn.LayerNorm(vision_width)
        self.query_tokens = ht.random.normal((1, num_query_token, width), std=0.02)
        self.word_embeddings = nn.Embedding(97, width, padding_idx=0)
        self.position_embeddings = nn.Embedding(32, width)
        self.Qformer = [QformerLayer(width, vision_width, 2, i % 2 == 0) for i in range(depth)]
        self.vision_proj = nn.Linear(width, embed_dim)
        self.text_proj = nn.Linear(width, embed_dim)
        self.itm_head = nn.Linear(width, 2)
        self.temp = 0.07 * ht.ones(())

    @classmethod
    def from_config(cls, cfg: dict[str, Any]) -> "QueryPretrainer":
        return cls(
            vision_width=cfg["vision_width"],
            width=cfg["width"],
            num_query_token=cfg.get("num_query_token", 32),
            embed_dim=cfg.get("embed_dim", 256),
        )

    def encode(
        self, embeds: Float[Tensor, "n seq width"], atts: Bool[Tensor, "n seq"], **kwargs: Any
    ) -> Float[Tensor, "n seq width"]:
        for layer in self.Qformer:
            embeds = layer(embeds, atts, **kwargs)
        return embeds

    def __call__(self, samples: Samples) -> dict[str, Float[Tensor, ""]]:
        image, text_ids = samples["image"], samples["text_ids"]
        bs, num_query = image.shape[0], self.query_tokens.shape[1]
        image_embeds = self.ln_vision(self.visual_encoder(image).flatten(2).swapaxes(1, 2))
        queries = ht.broadcast_to(self.query_tokens, (bs, *self.query_tokens.shape[1:]))
        query_atts = ht.ones(queries.shape[:-1], dtype=ht.bool)
        text_atts = text_ids != 0
        positions = ht.arange(text_ids.shape[1])
        text_embeds = self.word_embeddings(text_ids) + self.position_embeddings(positions)

        # ============== Image-text contrastive ==============
        output = self.encode(queries, query_atts, image_embeds=image_embeds, query_length=num_query)
        image_feats = nn.normalize(self.vision_proj(output), axis=-1)
        text_feat = nn.normalize(self.text_proj(self.encode(text_embeds, text_atts)[:, 0, :]))
        sim_q2t = ht.matmul(image_feats[:, None], text_feat[..., None]).squeeze(-1)
        sim_i2t = sim_q2t.max(-1) / self.temp
        targets = ht.arange(bs)
        loss_itc = sum(nn.cross_entropy(s, targets) for s in (sim_i2t, sim_i2t.T)) / 2

        # ============== Image-text matching ==============
        weights = ht.where(ht.eye(bs, dtype=ht.bool), -1e4, ht.stop_gradient(sim_i2t))
        neg_idx = ht.random.categorical(weights)
        text_all = ht.concat([text_embeds, text_embeds[neg_idx]], axis=0)
        text_atts_all = ht.concat([text_atts, text_atts[neg_idx]], axis=0)
        output_itm = self.encode(
            ht.concat([ht.tile(queries, (2, 1, 1)), text_all], axis=1),
            ht.concat([ht.tile(query_atts, (2, 1)), text_atts_all], axis=1),
            image_embeds=ht.concat([image_embeds, image_embeds], axis=0),
            query_length=num_query,
        )
        logits = self.itm_head(output_itm[:, :num_query, :]).mean(axis=1)
        itm_labels = ht.concat([ht.ones(bs, dtype=ht.int32), ht.zeros(bs, dtype=ht.int32)])
        loss_itm = nn.cross_entropy(logits, itm_labels)
        return {"loss": loss_itc + loss_itm, "loss_itc": loss_itc, "loss_itm": loss_itm}


def main() -> None:
    ht.random.seed(42)
    cfg = {"vision_width": 19, "width": 22, "num_query_token": 7, "embed_dim": 13}
    model = QueryPretrainer.from_config(cfg)
    text_ids = ht.random.randint(1, 97, (5, 9))
    text_ids[1, 6:] = 0
    samples: Samples = {"image": ht.random.normal((5, 3, 12, 20)), "text_ids": text_ids}
    loss, grads = ht.value_and_grad(lambda m: m(samples)["loss"])(model)
    ht.optim.AdamW(lr=1e-4, weight_decay=0.05).step(model, grads)
    assert "visual_encoder.weight" not in grads
    print(f"{loss.item():.3f}", {k: round(v.item(), 3) for k, v in model(samples).items()})


if __name__ == "__main__":
    main()
