"""Normalisations and softmax."""

from fusechain._torch.rules.common import Rule, same

_STATISTICS = ("running_mean", "running_var", "weight", "bias", "momentum", "eps")


RULES: dict[str, Rule] = {
    "batch_norm": same("batch_norm", *_STATISTICS, "training"),
    "instance_norm": same("instance_norm", *_STATISTICS, "use_input_stats"),
    "layer_norm": same("layer_norm", "normalized_shape", "weight", "bias", "eps"),
    "group_norm": same("group_norm", "num_groups", "weight", "bias", "eps"),
    "rms_norm": same("rms_norm", "normalized_shape", "weight", "eps"),
    "_softmax": lambda c: c.converted()("softmax", c.dim),
    "_log_softmax": lambda c: c.converted()("log_softmax", c.dim),
}
