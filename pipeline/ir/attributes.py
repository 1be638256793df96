"""Python values that travel with a module, a function or a call."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class _Box:
    """TVM would convert a bare list, dict or array to a type of its own."""

    value: Any


@dataclass(frozen=True)
class Attribute(Generic[T]):
    name: str

    def entry(self, value: T) -> dict[str, Any]:
        """For the attributes of a new function or call."""
        return {self.name: _Box(value)}

    def attach(self, module: Any, value: T) -> Any:
        """A module like `module` that carries `value`."""
        return module.with_attr(self.name, _Box(value))

    def of(self, holder: Any) -> T:
        return holder.attrs[self.name].value

    def get(self, holder: Any) -> T | None:
        return self.of(holder) if self.name in holder.attrs else None
