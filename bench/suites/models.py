"""Public architectures with random weights. Each imports the library that defines it."""

import copy
import importlib
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from bench.suites.problem import Problem, Suite, Workload, default_dtype


def _built(make: Callable[[], Any]) -> Any:
    """Initialisers such as `trunc_normal_` give outliers in 16 bits, so the weights are drawn in float32."""
    dtype = torch.get_default_dtype()
    with default_dtype(torch.float32):
        return make().to(torch.get_default_device(), dtype).eval()


def _classifier(make: Callable[[], Any], batch: int, layout: Any) -> Problem:
    model = _built(make).to(memory_format=layout)
    images = torch.randn(batch, 3, 224, 224).contiguous(memory_format=layout)
    return Problem(model, [images], is_replayed=True, in_float64=lambda: copy.deepcopy(model).double()(images.double()))


def from_torchvision(name: str, batch: int, layout: Any = torch.channels_last) -> Problem:
    return _classifier(partial(importlib.import_module("torchvision.models").get_model, name), batch, layout)


def from_timm(name: str, batch: int, layout: Any = torch.channels_last) -> Problem:
    return _classifier(partial(importlib.import_module("timm").create_model, name), batch, layout)


def transformer(architecture: str, **settings: Any) -> tuple[Callable[[], Any], int]:
    """What makes the model, and the size of its vocabulary."""
    model_class = getattr(importlib.import_module("transformers"), architecture)
    config = model_class.config_class(use_cache=False, **settings)
    return partial(model_class, config), config.vocab_size


def from_transformers(architecture: str, batch: int, length: int, **settings: Any) -> Problem:
    make, vocabulary = transformer(architecture, **settings)
    model = _built(make)
    tokens = torch.randint(vocabulary, (batch, length))
    return Problem(
        lambda tokens: model(input_ids=tokens).logits,
        [tokens],
        is_replayed=True,
        in_float64=lambda: copy.deepcopy(model).double()(input_ids=tokens).logits,
    )


_llama = partial(
    from_transformers,
    "LlamaForCausalLM",
    num_hidden_layers=2,
    hidden_size=4096,
    intermediate_size=14336,
    num_attention_heads=32,
    num_key_value_heads=8,
    vocab_size=32000,
)

MODELS: Suite = {
    "densenet121": Workload("DenseNet-121, 64 images", partial(from_torchvision, "densenet121", 64)),
    "convnext_t": Workload("ConvNeXt-T, 64 images", partial(from_timm, "convnext_tiny", 64)),
    "resnet50": Workload("ResNet-50, 64 images", partial(from_torchvision, "resnet50", 64)),
    "resnet50_nchw": Workload(
        "ResNet-50, 64 images, not channels-last", partial(from_torchvision, "resnet50", 64, torch.contiguous_format)
    ),
    "resnet50_b1": Workload("ResNet-50, 1 image", partial(from_torchvision, "resnet50", 1)),
    "vit_b": Workload("ViT-B/16, 64 images", partial(from_timm, "vit_base_patch16_224", 64, torch.contiguous_format)),
    "bert": Workload("BERT, 16 x 512 tokens", partial(from_transformers, "BertForMaskedLM", 16, 512)),
    "bert_b1": Workload("BERT, 1 x 128 tokens", partial(from_transformers, "BertForMaskedLM", 1, 128)),
    "gpt2": Workload("GPT-2, 8 x 1024 tokens", partial(from_transformers, "GPT2LMHeadModel", 8, 1024)),
    "llama_prefill": Workload("Two layers of Llama-3-8B's size, 1 x 4096 tokens", partial(_llama, 1, 4096)),
    "llama_1_token": Workload("The same, 1 x 1 token", partial(_llama, 1, 1)),
    "llama_16_tokens": Workload("The same, 16 x 1 tokens", partial(_llama, 16, 1)),
}
