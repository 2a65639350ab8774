"""The namespaces that a quota or a pool applies to."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import Field, ValidationError, model_validator

from gpushare.model.selector import Selector, Spec

_Namespace = Annotated[str, Field(pattern=r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$", max_length=63)]


class Members(Spec):
    namespaces: tuple[_Namespace, ...] = Field((), description="Member namespaces, by name.")
    namespace_selector: Selector | None = Field(
        None, description="More member namespaces, by label. An empty selector matches all."
    )

    @model_validator(mode="after")
    def _has_members(self) -> Self:
        if not self.namespaces and self.namespace_selector is None:
            raise ValueError("it applies to no namespace: set namespaces or namespaceSelector")
        return self

    def includes(self, namespace: str, labels: Mapping[str, str]) -> bool:
        selector = self.namespace_selector
        return namespace in self.namespaces or (selector is not None and selector.matches(labels))


def salvage_members(spec: Any) -> Members:
    """Who a damaged policy must hold back: its members if they can be read, else everyone."""
    fields = spec if isinstance(spec, dict) else {}
    try:
        return Members.model_validate(
            {key: fields[key] for key in ("namespaces", "namespaceSelector") if key in fields}
        )
    except ValidationError:
        return Members.model_validate({"namespaceSelector": {}})
