"""What can go wrong between a graph and its values."""


class DeviceError(RuntimeError):
    """The device is missing, lost or out of memory, or it refused a kernel."""


class TracingError(RuntimeError):
    """A value was wanted of a tensor that only stands for one, in `ht.jit` or `ht.trace`."""

    def __init__(self) -> None:
        super().__init__(
            "cannot read a tensor that is being traced by `ht.jit` or `ht.trace`, as it has a "
            "shape and a dtype but no value; return it and read it after the call, and choose "
            "with `ht.where` in place of `if`. (A traced tensor that was put aside where `ht.jit` "
            "cannot follow it never gets a value.)"
        )
