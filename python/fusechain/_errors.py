"""What fusechain raises. The extension translates the C++ errors of the same names."""


class Error(Exception):
    """The base of everything fusechain raises."""


class InputError(Error, ValueError):
    """The chain, an argument or an option is wrong."""


class UnsupportedError(Error, NotImplementedError):
    """The chain is valid, but no kernel exists for it."""


class DeviceError(Error, RuntimeError):
    """There is no usable GPU, or the driver refused a call."""


class CompileError(Error, RuntimeError):
    """NVRTC is missing, failed, or was needed where compiling is forbidden."""

    def __init__(self, message: str, log: str = "", source: str = "") -> None:
        super().__init__(message)
        self.log = log
        """What NVRTC printed."""
        self.source = source
        """The kernel that was being compiled."""
