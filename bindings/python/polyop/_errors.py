"""The exceptions that the native module raises."""


class Error(Exception):
    """A call has failed.

    It has written nothing, unless an index was out of range, a GPU failed or scratch memory ran out.
    """

    __module__ = "polyop"

    def __init__(
        self, message: str, operator: str | None = None, argument: str | None = None, node: int | None = None
    ) -> None:
        super().__init__(message)
        self.operator = operator
        """The operator that was called, if one was."""
        self.argument = argument
        """The argument at fault."""
        self.node = node
        """In a graph, the number of the recorded call at fault."""


class Unsupported(Error):
    """The request is valid, but polyop does not support it."""

    __module__ = "polyop"


class ExportError(Unsupported, BufferError):
    """A tensor can't be exported as asked. DLPack and the buffer protocol need a `BufferError`."""
