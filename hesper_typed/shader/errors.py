"""The error for a shader that no device could run."""


class KernelError(TypeError):
    """A shader asks for something that a device cannot run.

    Example:
        >>> @shader.compute(workgroup=8)
        ... def divergent(out: shader.Output[shader.f32]) -> None:
        ...     if shader.local_index() == 0:
        ...         shader.barrier()
        >>> try:
        ...     divergent.wgsl
        ... except shader.KernelError as error:
        ...     print(error)
        a barrier is under non-uniform control flow: ... depends on `local_index`
        ...
    """
