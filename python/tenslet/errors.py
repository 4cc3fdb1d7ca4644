"""What Tenslet raises. Each error is also the built-in one that Python code would expect."""


class Error(Exception):
    """The base of all Tenslet's errors. A call that raises one has changed nothing."""


class ArgumentError(Error, ValueError):
    """A shape, dtype, device, index or setting that the call cannot take."""


class IndexingError(ArgumentError, IndexError):
    """A subscript that is out of range, or of the wrong kind."""


class UnsupportedError(Error, NotImplementedError):
    """A request that makes sense, but that this build or device does not implement."""


class TaskError(UnsupportedError, AttributeError):
    """A model was asked for a task that it is not for. The message names the right one."""


class ExchangeError(UnsupportedError, BufferError):
    """Memory that cannot be shared through DLPack."""


class OutOfMemoryError(Error, MemoryError):
    """The device has no room. It stays usable."""


class DeviceError(Error, RuntimeError):
    """A device is absent, or its driver or compiler failed."""


class FileError(Error, OSError):
    """A file is missing, damaged, or cannot be written or downloaded. The message names it."""
