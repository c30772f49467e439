"""What polyop has run for PyTorch, and what it has left to it."""

from collections import Counter
from dataclasses import dataclass, field

from .. import _native


@dataclass(eq=False)
class Report:
    """It counts the calls that reached polyop under `enabled`, and the nodes under `torch.compile`."""

    served: Counter[str] = field(default_factory=Counter)
    """How often each operator was served."""
    passed: Counter[tuple[str, str]] = field(default_factory=Counter)
    """How often an operator was passed on to PyTorch, for each reason."""
    graphs: list[_native.GraphInstance] = field(default_factory=list)
    """The graphs that `torch.compile` has made. The `str` of each shows its steps."""

    def __str__(self) -> str:
        lines = [f"{count:7} served {name}" for name, count in self.served.most_common()]
        lines += [f"{count:7} passed {name}: {why}" for (name, why), count in self.passed.most_common()]
        return "\n".join(lines)
