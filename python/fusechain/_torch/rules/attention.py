"""Attention, and the fast paths of PyTorch's modules that hold it."""

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F

from fusechain._torch.call import Call
from fusechain._torch.expression import Expr
from fusechain._torch.rules.common import Rule, is_known
from fusechain._torch.rules.dropout import seed_of
from fusechain._torch.symbolic import equate

_PADDING = 1  # the `mask_type` of a mask with one row for each sample


def _equate_extents(query: Any, key: Any, value: Any, mask: Any) -> None:
    """Fake tensors may never compare these, and a chain cannot vary two symbols that have to be equal."""
    scores = *query.shape[:-1], key.shape[-2]
    pairs = [(query.shape[-1:], key.shape[-1:]), (query.shape[:-2], key.shape[:-2]), (key.shape[:-1], value.shape[:-1])]
    for first, second in pairs + ([(scores, mask.shape)] if mask else []):
        for a, b in zip(reversed(first), reversed(second), strict=False):
            equate(a, b)


def _attention(c: Call) -> Expr:
    _equate_extents(*map(c.traced, ("query", "key", "value", "attn_mask")))
    options = {name: getattr(c, name) for name in ("attn_mask", "is_causal", "scale", "enable_gqa")}
    if not is_known(c.dropout_p, 0):
        options |= {"dropout_p": c.dropout_p, "seed": seed_of(c)}
    return c.x("scaled_dot_product_attention", c.key, c.value, **options, mode=c.mode("matmul"))


def _multi_head_attention(a: Any) -> tuple[Any, Any]:
    batch, length, _ = a.query.shape
    projected = F.linear(a.query, a.qkv_weight, a.qkv_bias)
    q, k, v = projected.view(batch, length, 3, a.num_head, -1).permute(2, 0, 3, 1, 4).unbind()
    if a.mask is None and not a.need_weights:
        heads = F.scaled_dot_product_attention(q, k, v)
    else:
        # A plain softmax, since this kernel makes NaN of a row that is wholly masked.
        scores = q @ k.mT * (a.embed_dim // a.num_head) ** -0.5
        if a.mask is not None:
            mask = a.mask[:, None, None] if a.mask_type == _PADDING else a.mask
            scores = scores.masked_fill(mask != 0, -math.inf)  # it takes an additive mask for flags too
        weights = scores.softmax(-1)
        heads = weights @ v
    out = F.linear(heads.transpose(1, 2).reshape(a.query.shape), a.proj_weight, a.proj_bias)
    return out, (weights.mean(1) if a.average_attn_weights else weights) if a.need_weights else None


def _encoder_layer(a: Any) -> Any:
    def attend(x: Any) -> Any:
        projections = a.qkv_weight, a.qkv_bias, a.proj_weight, a.proj_bias
        masking = {"mask": a.mask, "mask_type": a.mask_type, "need_weights": False}
        return torch._native_multi_head_attention(x, x, x, a.embed_dim, a.num_heads, *projections, **masking)[0]

    def feed_forward(x: Any) -> Any:
        h = F.linear(x, a.ffn_weight_1, a.ffn_bias_1)
        # On CUDA the activation is cuBLAS's, which approximates.
        h = F.gelu(h, approximate="tanh" if x.is_cuda else "none") if a.use_gelu else h.relu()
        return F.linear(h, a.ffn_weight_2, a.ffn_bias_2)

    x = a.src
    for block, *affine in (attend, a.norm_weight_1, a.norm_bias_1), (feed_forward, a.norm_weight_2, a.norm_bias_2):
        norm = [a.embed_dim], *affine, a.eps
        x = block(F.layer_norm(x, *norm)) + x if a.norm_first else F.layer_norm(block(x) + x, *norm)
    return x


def _is_as_a_module_calls_it(x: Any, heads: int, a: Any) -> bool:
    """Other calls stay in PyTorch, which rejects most of them."""
    if x.dim() != 3 or x.numel() == 0 or x.shape[2] != a.embed_dim:
        return False
    batch, length, _ = x.shape
    shapes = {_PADDING: (batch, length), 2: (batch, heads, length, length)}
    return a.mask is None or tuple(a.mask.shape) == shapes.get(a.mask_type)


def parts_of(name: str, a: Any) -> Callable[[Any], Any] | None:
    """What to trace in place of a fast path, which PyTorch has in C++ only. Its arguments are the attributes of `a`."""
    if name == "_transformer_encoder_layer_fwd":
        return _encoder_layer if _is_as_a_module_calls_it(a.src, a.num_heads, a) else None
    is_self_attention = a.query is a.key is a.value
    return _multi_head_attention if is_self_attention and _is_as_a_module_calls_it(a.query, a.num_head, a) else None


FAST_PATHS = {
    torch.ops.aten._native_multi_head_attention.default,
    torch.ops.aten._transformer_encoder_layer_fwd.default,
}
RULES: dict[str, Rule] = {"scaled_dot_product_attention": _attention}
