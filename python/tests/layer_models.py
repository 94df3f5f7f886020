"""Small modules, each a linear or convolution layer and a few operators, spelled in the many ways that people do."""

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

# Each layer gives 8 channels, from an input of this shape.
LAYERS: dict[str, tuple[Callable[[], Any], tuple[int, ...]]] = {
    "linear": (lambda: nn.Linear(8, 8), (6, 8)),
    "tokens": (lambda: nn.Linear(8, 8, bias=False), (2, 8, 8)),
    "conv1d": (lambda: nn.Conv1d(3, 8, 4, padding="same"), (2, 3, 12)),
    "conv2d": (lambda: nn.Conv2d(3, 8, 3), (2, 3, 10, 10)),
    "reflecting": (lambda: nn.Conv2d(3, 8, 3, padding=1, padding_mode="reflect"), (2, 3, 4, 6)),
    "replicating": (lambda: nn.Conv3d(2, 8, 3, padding=1, padding_mode="replicate"), (2, 2, 2, 4, 4)),
    "circular": (lambda: nn.Conv1d(3, 8, 5, padding=2, padding_mode="circular"), (2, 3, 8)),
    "grouped": (lambda: nn.Conv2d(4, 8, 3, stride=2, padding=2, dilation=2, groups=2), (2, 4, 8, 8)),
    "conv3d": (lambda: nn.Conv3d(2, 8, 3, padding=1), (2, 2, 4, 4, 4)),
    "transposed1d": (lambda: nn.ConvTranspose1d(3, 8, 3, dilation=2), (2, 3, 8)),
    "transposed2d": (lambda: nn.ConvTranspose2d(3, 8, 3), (2, 3, 6, 6)),
    "transposed3d": (lambda: nn.ConvTranspose3d(2, 8, 3, padding=1, bias=False), (2, 2, 4, 4, 4)),
    "upsampling2d": (lambda: nn.ConvTranspose2d(3, 8, 3, stride=2, padding=1, output_padding=1), (2, 3, 4, 4)),
    "upsampling3d": (lambda: nn.ConvTranspose3d(2, 8, 4, stride=2, padding=1), (2, 2, 2, 2, 2)),
}


class LayerModel(nn.Module):  # type: ignore[misc]
    """`tail(m, h, x)` follows `h = layer(x)`, and may use any member of this module `m`."""

    def __init__(self, layer: str, tail: Any) -> None:
        super().__init__()
        make_layer, self.input_shape = LAYERS[layer]
        rank = max(len(self.input_shape) - 2, 0)
        suffix = f"{max(rank, 1)}d"
        self.layer, self.fc, self.tail = make_layer(), nn.Linear(8, 8), tail
        self.bn, self.frozen = (getattr(nn, "BatchNorm" + suffix)(8, momentum=0.3) for _ in range(2))
        self.inorm = getattr(nn, "InstanceNorm" + suffix)(8)
        self.tracked = getattr(nn, "InstanceNorm" + suffix)(8, affine=True, track_running_stats=True)
        self.maxpool, self.avgpool = getattr(nn, "MaxPool" + suffix)(2), getattr(nn, "AvgPool" + suffix)(2)
        self.gap, self.gmp = (getattr(nn, f"Adaptive{kind}Pool{suffix}")(1) for kind in ("Avg", "Max"))
        self.gn, self.ln, self.rms, self.in2d = nn.GroupNorm(4, 8), nn.LayerNorm(8), nn.RMSNorm(8), nn.InstanceNorm2d(8)
        self.prelu, self.dropout = nn.PReLU(8), nn.Dropout(0.3).eval()
        self.bias, self.scale = (nn.Parameter(torch.empty(8, *[1] * rank)) for _ in range(2))
        self.w, self.vector, self.gain = (nn.Parameter(torch.empty(shape)) for shape in [(8, 8), (8,), ()])
        self.register_buffer("floor", torch.tensor(-0.2))
        self.k, self.n, self.constant, self.integer = 1.5, 2, torch.tensor(0.25), torch.tensor(2)
        self.frozen.eval()
        for tensor in (*self.parameters(), self.frozen.running_mean):
            nn.init.uniform_(tensor, -0.8, 0.8)

    def forward(self, x: Any) -> Any:
        return self.tail(self, self.layer(x), x)


def accumulate(m: Any, h: Any, x: Any) -> Any:
    original = h.clone().detach()
    h *= m.k
    h += original
    h -= m.bias
    h /= 2
    return h


def gate(m: Any, h: Any, x: Any) -> Any:
    a, b = h.chunk(2, dim=1)
    return (a * torch.sigmoid(b)).tanh() * m.k


def by_sizes(m: Any, h: Any, x: Any) -> Any:
    n, c, height, width = h.size()
    groups = h.view(n, 2, c // 2, height, width).transpose(1, 2).contiguous().view(n, -1, height, width)
    return F.relu(groups / math.sqrt(c), inplace=True)


def unpack_max(m: Any, h: Any, x: Any) -> Any:
    peak, _ = torch.max(h, dim=1, keepdim=True)
    return F.gelu(peak - peak.mean(dim=0))


def assign_under_mask(m: Any, h: Any, x: Any) -> Any:
    h = h * m.scale
    h[h < 0] = 0.0
    return h.sqrt()


def standardize(m: Any, h: Any, x: Any) -> Any:
    variance, mean = torch.var_mean(h, dim=(2, 3), keepdim=True, unbiased=False)
    return (h - mean) * torch.rsqrt(variance + 1e-5)


# fmt: off
MODELS: list[tuple[str, Any]] = [
    ("linear", accumulate), ("conv2d", gate), ("conv2d", by_sizes), ("linear", unpack_max),
    ("conv1d", assign_under_mask), ("grouped", standardize),
    ("linear", lambda m, h, x: (m.in2d(h.unsqueeze(1).unsqueeze(1)).squeeze(1).squeeze(1) + x) * x),
    ("linear", lambda m, h, x: (y := (m.bn(h) + m.gain) / 1.0) * torch.sigmoid(y)),
    ("linear", lambda m, h, x: torch.relu((h - 2.0) * -m.k)),
    ("linear", lambda m, h, x: torch.sum(torch.matmul(h, m.w.T) / 2, dim=1, keepdim=True) * m.k),
    ("linear", lambda m, h, x: F.mish(torch.logsumexp(torch.clamp(h * 2 + h, -1, 1), dim=1, keepdim=True))),
    ("linear", lambda m, h, x: torch.min(h, torch.tensor(0.3)) - torch.tensor(0.3)),
    ("linear", lambda m, h, x: torch.max(h, torch.tensor(0, device=h.device)).sub(m.constant).mul(m.integer)),
    ("linear", lambda m, h, x: torch.min(m.gn(h), dim=1, keepdim=True)[0] + m.vector.view(1, -1, 1, 1)),
    ("linear", lambda m, h, x: F.max_pool1d(h.unsqueeze(1), 2).squeeze(1).sum(dim=1) * m.k),
    ("linear", lambda m, h, x: torch.max(F.gelu(F.avg_pool1d(h[:, None], 2)[:, 0]) * 2, dim=1).values),
    ("linear", lambda m, h, x: F.softmax(m.dropout(h) * m.scale, dim=1)),
    ("linear", lambda m, h, x: torch.logsumexp(m.fc(torch.sigmoid(h)), dim=1)),
    ("linear", lambda m, h, x: F.gelu((h - m.bias).mean(1, True).logsumexp(1, True)) + x.clone().detach()),
    ("linear", lambda m, h, x: F.hardtanh(m.gn(h), min_val=-2.0, max_val=2.0).multiply(m.k).divide(3)),
    ("linear", lambda m, h, x: h.sum(1, True).max(1, keepdim=True)[0].mean(1, True).logsumexp(1, True)),
    ("linear", lambda m, h, x: 0.5 * h * (1 + torch.tanh(math.sqrt(2 / math.pi) * (h + 0.044715 * torch.pow(h, 3))))),
    ("linear", lambda m, h, x: h * 0.5 * (1.0 + torch.erf(h / torch.sqrt(torch.tensor(2.0))))),
    ("linear", lambda m, h, x: h / torch.norm(h, p=2, dim=1, keepdim=True).clamp_min(1e-6)),
    ("linear", lambda m, h, x: h.relu() / torch.norm(h, p="fro") + h.norm(1, dim=0)),
    ("linear", lambda m, h, x: F.normalize(F.elu(h, 0.5), p=1, dim=-1) @ m.w),
    ("linear", lambda m, h, x: torch.addmm(m.vector, h.tanh(), m.w.t(), beta=0.5, alpha=2).relu_()),
    ("linear", lambda m, h, x: torch.einsum("bi,oi->bo", F.silu(h), m.w).log_softmax(-1)),
    ("linear", lambda m, h, x: torch.where(h > 0, h, torch.zeros_like(h)) ** 2 + 1),
    ("linear", lambda m, h, x: torch.where((h > 0) & ~(x >= 0.5), 1.0, -h).abs().log1p()),
    ("linear", lambda m, h, x: h.masked_fill(h < h.mean(1, keepdim=True), float("-inf")).softmax(dim=1)),
    ("linear", lambda m, h, x: (h - h.mean(-1, keepdim=True)) / (h.std(-1, keepdim=True) + 1e-6)),
    ("linear", lambda m, h, x: m.rms(h + x).mul_(m.scale).sigmoid_()),
    ("linear", lambda m, h, x: m.frozen(h).clamp_(min=m.floor).add_(x, alpha=0.5)),
    ("linear", lambda m, h, x: m.inorm(h).softmax(0) * (h > 0).float()),
    ("linear", lambda m, h, x: F.glu(m.ln(h)).pow(2).mean()),
    ("linear", lambda m, h, x: 1 / (1 + torch.exp(-h)) - 2**x),
    ("linear", lambda m, h, x: F.softsign(h[:, :4]) * F.softplus(h[..., 4:], beta=2) + h[:, ::2] - h[:, 1::2]),
    ("linear", lambda m, h, x: torch.lerp(h, x, 0.3).addcmul(h, x, value=0.1).addcdiv(h, x.exp())),
    ("linear", lambda m, h, x: F.logsigmoid(h).neg().rsqrt().reciprocal()),
    ("linear", lambda m, h, x: torch.sign(h) * torch.sqrt(torch.abs(h) + 1e-8) * m.scale.expand_as(h)),
    ("linear", lambda m, h, x: F.cosine_similarity(m.prelu(h), x).unsqueeze(-1).repeat(1, 3)),
    ("linear", lambda m, h, x: F.mse_loss(F.celu(h, 0.7), x) + F.l1_loss(h, x)),
    ("linear", lambda m, h, x: torch.mv(F.threshold(h, 0.1, -1.0), m.vector).clip(-1, 1).square()),
    ("linear", lambda m, h, x: torch.maximum(h, h.new_tensor(0.1)).minimum(torch.full_like(h, m.k)).log2()),
    ("linear", lambda m, h, x: h.view(-1, 2, 4).amax(dim=2).type_as(x).to(x.device).float().exp()),
    ("linear", lambda m, h, x: F.linear(F.relu6(h), m.w * m.gain, m.vector).var(dim=1, correction=0)),
    ("linear", lambda m, h, x: torch.nan_to_num(h.log(), 0.5) + torch.fmax(h.sqrt(), x) + torch.logaddexp(h, x)),
    ("linear", lambda m, h, x: h.sgn() * (h > 1).any(1, True) + (h / x.relu()).isinf().all(0)),
    ("tokens", lambda m, h, x: torch.bmm(torch.softmax(torch.bmm(h, x.transpose(1, 2)) / 8**0.5, -1), x)),
    ("tokens", lambda m, h, x: m.ln(x + m.fc(F.gelu(h, approximate="tanh")))),
    ("tokens", lambda m, h, x: m.bn(h.permute(0, 2, 1)).permute(0, 2, 1).relu()),
    ("tokens", lambda m, h, x: h * torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + 1e-6) * m.vector),
    ("tokens", lambda m, h, x: (h @ h.mT).tanh()[:, -1, :] + torch.baddbmm(x, h, x)[:, 0]),
    ("tokens", lambda m, h, x: torch.cos(sum(part.sin() for part in h.split([4, 4], dim=-1))).flatten(1)),
    ("tokens", lambda m, h, x: torch.mul(*h.unflatten(-1, (2, 4)).unbind(2)).movedim(1, 2).relu()),
    ("conv1d", lambda m, h, x: m.maxpool(F.leaky_relu(m.bn(h), 0.2, True))),
    ("conv1d", lambda m, h, x: m.fc(m.gap(F.selu(h)).squeeze(-1)).softmax(1)),
    ("conv1d", lambda m, h, x: m.ln(h.transpose(1, 2)).transpose(1, 2).mul(m.scale).tanh()),
    ("conv1d", lambda m, h, x: F.adaptive_max_pool1d(F.hardshrink(h, 0.1), 3) + F.adaptive_avg_pool1d(h, 3)),
    ("conv1d", lambda m, h, x: F.lp_pool1d(F.softshrink(m.tracked(h), 0.2), 2, 3) + 1),
    ("conv1d", lambda m, h, x: F.tanhshrink(F.rrelu(h)).narrow(2, 1, 6).sum(-1)),
    ("conv2d", lambda m, h, x: torch.relu(h) + m.bias - m.k),
    ("conv2d", lambda m, h, x: m.inorm(h) / 2.0 + 1),
    ("conv2d", lambda m, h, x: F.mish(F.mish(h)).subtract(0.5)),
    ("conv2d", lambda m, h, x: m.bn(torch.multiply(torch.tanh(F.softplus(h)), h))),
    ("conv2d", lambda m, h, x: m.gn(torch.sigmoid((h + m.bias) * m.scale))),
    ("conv2d", lambda m, h, x: torch.tanh(torch.tanh(torch.min(h, dim=1, keepdim=True)[0]))),
    ("conv2d", lambda m, h, x: F.mish(m.maxpool(F.hardswish(h - 0.5)))),
    ("conv2d", lambda m, h, x: m.avgpool(torch.tanh(h - 0.5) - 0.2)),
    ("conv2d", lambda m, h, x: torch.sum(torch.sigmoid(m.avgpool(h)), dim=[1, 2, 3])),
    ("conv2d", lambda m, h, x: F.adaptive_avg_pool2d(F.gelu(h), 1).squeeze(-1).squeeze(-1)),
    ("conv2d", lambda m, h, x: torch.clamp(m.maxpool(m.gn(h) * m.scale), 0.0, 1.0)),
    ("conv2d", lambda m, h, x: torch.logsumexp(h + F.hardswish(torch.tanh(m.gn(h))), dim=1, keepdim=True)),
    ("conv2d", lambda m, h, x: h.relu() * torch.clamp((h + 3) / 6, 0, 1)),
    ("conv2d", lambda m, h, x: h * F.hardsigmoid(m.fc(h.mean((2, 3))))[:, :, None, None]),
    ("conv2d", lambda m, h, x: m.fc(torch.flatten(m.gmp(m.frozen(h).relu_()), 1))),
    ("conv2d", lambda m, h, x: F.max_pool2d(m.prelu(h), 3, stride=2, padding=1, ceil_mode=True).view(h.size(0), -1)),
    ("conv2d", lambda m, h, x: F.avg_pool2d(h.abs(), 3, 1, 1, count_include_pad=False) + x[:, :1, 1:-1, 1:-1]),
    ("conv2d", lambda m, h, x: F.layer_norm(h, h.shape[1:]).permute(0, 2, 3, 1).contiguous().relu()),
    ("conv2d", lambda m, h, x: F.interpolate(F.silu(m.tracked(h), inplace=True), scale_factor=2) * 2),
    ("conv2d", lambda m, h, x: F.pixel_shuffle(F.leaky_relu(h / m.n), 2).clamp(max=0.5)),
    ("conv2d", lambda m, h, x: F.adaptive_avg_pool2d(F.dropout2d(h, training=False), (2, None)).exp()),
    ("conv2d", lambda m, h, x: F.softmin(h.flatten(2), dim=2).reshape_as(h) * torch.tensor([2.0], device=h.device)),
    ("grouped", lambda m, h, x: F.relu6(F.batch_norm(h, None, None, training=True)) + h.amin((2, 3), True)),
    ("grouped", lambda m, h, x: torch.linalg.vector_norm(F.group_norm(h, 2), math.inf, dim=1).expm1()),
    ("grouped", lambda m, h, x: torch.add(h, m.vector.reshape(1, 8, 1, 1)).true_divide(h.max()).sinh()),
    ("reflecting", lambda m, h, x: torch.cat([m.inorm(h).relu(), x], dim=1).softmax(1)),
    ("reflecting", lambda m, h, x: m.maxpool(F.local_response_norm(F.relu(h), 4, alpha=0.5))),
    ("replicating", lambda m, h, x: torch.stack([h.mean(1), h.amax(1)], dim=-1).sigmoid()),
    ("circular", lambda m, h, x: F.avg_pool1d(F.pad(h.tanh(), (2, -1), value=m.k), 3) * 2),
    ("conv3d", lambda m, h, x: m.maxpool(m.maxpool(torch.softmax(h, dim=1)))),
    ("conv3d", lambda m, h, x: torch.sum(m.gap(m.maxpool(h / 2.0)) + m.bias, dim=1)),
    ("conv3d", lambda m, h, x: m.gn(F.hardswish(h)).mean(dim=[2, 3, 4])),
    ("conv3d", lambda m, h, x: torch.softmax(torch.min(h, dim=2)[0], dim=1)),
    ("conv3d", lambda m, h, x: torch.max(torch.clamp(m.inorm(h * m.scale), -1, 1) * m.scale, dim=1)[0]),
    ("conv3d", lambda m, h, x: m.dropout(torch.clamp(torch.min(m.gn(h), torch.tensor(0.0, device=h.device)), -1, 1))),
    ("conv3d", lambda m, h, x: torch.sigmoid(F.gelu(F.leaky_relu(torch.relu(h), 0.01))) + m.bias),
    ("conv3d", lambda m, h, x: torch.relu(torch.logsumexp(m.maxpool(h), dim=1, keepdim=True))),
    ("transposed1d", lambda m, h, x: m.avgpool(m.gn(h)).mul(m.gain).tanh_()),
    ("transposed2d", lambda m, h, x: m.gn(m.maxpool(torch.tanh(m.bn(h))))),
    ("transposed2d", lambda m, h, x: torch.sum(torch.logsumexp(m.gap(h) + m.bias, 1, True), dim=(2, 3)) * 10.0),
    ("transposed2d", lambda m, h, x: torch.tanh(torch.mean(F.hardtanh(m.maxpool(h)), dim=(2, 3), keepdim=True))),
    ("transposed2d", lambda m, h, x: F.gelu(torch.sum(torch.min(h, 1, True)[0], dim=2, keepdim=True)) + m.bias),
    ("transposed3d", lambda m, h, x: (y := m.bn(h)) - torch.mean(y, dim=(2, 3, 4), keepdim=True)),
    ("transposed3d", lambda m, h, x: torch.tanh(torch.softmax(h.mean(dim=2, keepdim=True) + m.bias, dim=1)) * m.k),
    ("upsampling2d", lambda m, h, x: torch.clamp(torch.clamp(h + m.bias, min=0.0, max=1.0) * 2.0, 0.0, 1.0) / 2.0),
    ("upsampling2d", lambda m, h, x: F.gelu(torch.min(h + 0.5, torch.tensor(0.0))) * 2),
    ("upsampling3d", lambda m, h, x: F.gelu(m.avgpool(F.layer_norm(h + m.gain, (4,))))),
    ("upsampling3d", lambda m, h, x: m.maxpool(F.leaky_relu(F.leaky_relu(h, 0.2) * m.scale, 0.2))),
]
# fmt: on
