"""Finds NVRTC in NVIDIA's wheels, which install it off the loader's path."""

import importlib.util
from pathlib import Path

_FOLDERS = ("cu13/lib", "cuda_nvrtc/lib")  # of nvidia-cuda-nvrtc and nvidia-cuda-nvrtc-cu12


def wheel_folders() -> list[Path]:
    """The folders of the `nvidia` namespace package that may hold NVRTC, newest release first."""
    spec = importlib.util.find_spec("nvidia")
    roots = list(spec.submodule_search_locations or ()) if spec else []
    return [path for folder in _FOLDERS for root in roots if (path := Path(root, folder)).is_dir()]
