"""The `torch.compile` backend, which PyTorch imports through the entry point `fusechain`.

Each module turns one plain value into the next:

    trace      Dynamo's graph and the extents of a call -> steps, each with the ATen calls that it makes (recorder),
               the strides that real kernels give (probe) and the memory that it may share (overlaps)
    partition  steps -> chains (chain, rules, expression), and the steps that stay in PyTorch
    assemble   those parts -> a graph that launches each chain (launch)

`specialization` goes through these at the first call that no earlier trace serves (extents, relations, symbolic),
checks that call (trial), and may hand the later ones to a CUDA graph (replay). `freezing` finds the inputs that are
constant, and `exactness` the values that must be rounded for a later part. In training, `seams` ends chains between
layers, `coordinates` gives each its masks, and each is launched through `fusechain._autograd`. A graph with tensors
such as DTensor first goes through `subclasses`.
"""

import warnings

import torch._dynamo

# Dynamo would break the graph at a warning, such as InstanceNorm2d's about its channels, and run that module in eager.
# This has to precede the capture, so the backend's own call is too late.
torch._dynamo.config.reorderable_logging_functions.add(warnings.warn)
