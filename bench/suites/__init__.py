"""Workloads as a user writes them in PyTorch, to be timed under the torch.compile backend."""
