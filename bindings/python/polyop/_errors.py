"""The exceptions that the native module raises."""


class Error(Exception):
    """A refusal. It wrote nothing, unless an index was bad, a GPU failed or scratch memory ran out."""

    __module__ = "polyop"

    def __init__(self, message: str, operator: str | None = None, argument: str | None = None) -> None:
        super().__init__(message)
        self.operator = operator
        """The operator that was called, if one was."""
        self.argument = argument
        """The argument at fault."""


class Unsupported(Error):
    """A valid request that polyop does not serve."""

    __module__ = "polyop"


class ExportError(Unsupported, BufferError):
    """A tensor can't be shared as a consumer asked. The protocols want a `BufferError` for that."""
