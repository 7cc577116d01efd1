"""What is wrong with a shader itself, and not with a value or the device."""


class KernelError(TypeError):
    """A shader asks for something that a device cannot run."""
