"""``GPUQuota``: the most that a group of namespaces may hold together, and what it is promised."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ValidationError,
    WithJsonSchema,
    create_model,
    model_validator,
)

from gpushare.model.cards.names import model_words, split_exclusions
from gpushare.model.resources import RESOURCES, Resource
from gpushare.model.selector import Members, Spec, salvage_members
from gpushare.model.sizes import parse_duration, parse_size
from gpushare.model.stored import describe_faults


def _typed(parse: Callable[[str], int]) -> BeforeValidator:
    return BeforeValidator(lambda value: parse(str(value)))


def _names_a_model(name: str) -> str:
    wanted, excluded = split_exclusions([part.strip() for part in name.split(",")])
    if len(wanted) > 1 or not all(map(model_words, wanted + excluded)):
        raise ValueError(f'"{name:.64}" is not one GPU model, such as H100 or 3080,!Ti')
    return name


_INT_OR_STRING = WithJsonSchema({"x-kubernetes-int-or-string": True})
Size = Annotated[int, _typed(parse_size), _INT_OR_STRING]


_LEAST_IDLE_SECONDS = 5
_LONGEST_NOTICE_SECONDS = 900


def _idle_time(text: str) -> int:
    if (seconds := round(parse_duration(text))) < _LEAST_IDLE_SECONDS:
        raise ValueError(f"{text} is too short to tell idleness: write something like 30m or 2h")
    return seconds


class IdleRule(Spec):
    # In seconds. A number is let through to the webhook, which says that it lacks a unit.
    after: Annotated[int, _typed(_idle_time), _INT_OR_STRING] = Field(
        description="How long a pod may run nothing on its GPUs, such as 2h."
    )
    action: Literal["warn", "evict"] = Field(
        "warn", description="warn, or evict: after the warning, and only for a pod that waits."
    )

    @property
    def notice_seconds(self) -> int:
        """The least time from the warning to an eviction."""
        return min(max(self.after // 10, _LEAST_IDLE_SECONDS), _LONGEST_NOTICE_SECONDS)


def _amounts(spec: Spec | None) -> dict[Resource, int]:
    fields = ((resource, getattr(spec, name, None)) for name, resource in RESOURCES.items())
    return {resource: amount for resource, amount in fields if amount is not None}


# `quota_spec` adds a field for each resource, and `guaranteed` with the same fields.
class QuotaSpec(Members):
    models: dict[Annotated[str, AfterValidator(_names_a_model)], Size] = Field(
        default_factory=dict, description="Tighter caps on GPU memory by model, such as H100: 80Gi."
    )
    idle: IdleRule | None = Field(None, description="What becomes of pods that leave GPUs idle.")

    @property
    def limits(self) -> dict[Resource, int]:
        return _amounts(self)

    @property
    def guarantees(self) -> dict[Resource, int]:
        return _amounts(getattr(self, "guaranteed", None))

    @model_validator(mode="after")
    def _limits_something(self) -> Self:
        if not (self.limits or self.models or self.guarantees or self.idle):
            raise ValueError(
                f"it limits nothing: set {', '.join(RESOURCES)}, models, guaranteed or idle"
            )
        for resource, amount in self.guarantees.items():
            if amount > self.limits.get(resource, amount):
                raise ValueError(
                    f"it guarantees {resource.format(amount)} of {resource.noun}, but "
                    f"{resource.name} allows only {resource.format(self.limits[resource])}"
                )
        return self


def quota_spec() -> type[QuotaSpec]:
    return _spec_for(*RESOURCES.values())


@cache
def _spec_for(*resources: Resource) -> type[QuotaSpec]:
    fields: dict[str, Any] = {
        r.name: (
            Annotated[int, _typed(r.parse), _INT_OR_STRING] | None,
            Field(None, alias=r.name, description=r.description),
        )
        for r in resources
    }
    guarantee = create_model("Guarantee", __base__=Spec, **fields)
    about = "What its pods may take back from pods that borrow. Use beyond it is borrowed."
    fields["guaranteed"] = (guarantee | None, Field(None, description=about))
    limits = create_model("Limits", __base__=Members, **fields)
    return type("QuotaSpec", (QuotaSpec, limits), {})


@dataclass(frozen=True, slots=True)
class Quota:
    """A resource with no limit is not capped. With a problem, its members are granted nothing."""

    name: str
    members: Members
    limits: Mapping[Resource, int] = field(default_factory=dict)
    model_mib: Mapping[str, int] = field(default_factory=dict)
    problem: str | None = None
    guaranteed: Mapping[Resource, int] = field(default_factory=dict)
    idle: IdleRule | None = None

    @property
    def only_idle(self) -> bool:
        return self.idle is not None and not (self.limits or self.model_mib or self.guaranteed)


def read_quota(resource: Mapping[str, Any]) -> Quota:
    name = resource["metadata"].get("name", "")
    try:
        spec = quota_spec().model_validate(resource.get("spec", {}))
    except ValidationError as error:
        return Quota(name, salvage_members(resource.get("spec")), problem=describe_faults(error))
    return Quota(name, spec, spec.limits, spec.models, guaranteed=spec.guarantees, idle=spec.idle)
