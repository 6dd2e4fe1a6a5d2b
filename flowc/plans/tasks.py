"""Tasks, their results, and the state that holds both."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field
from pydantic.dataclasses import dataclass

from flowc.state.codec import thaw
from flowc.state.merge import Merge
from flowc.state.sets import in_order

# A misspelt `prerequisites` must not be dropped, and models like to number their tasks.
_CONFIG = ConfigDict(extra="forbid", coerce_numbers_to_str=True)
TaskId = Annotated[str, Field(min_length=1)]


def _ids(given: Any) -> Any:
    if isinstance(given, set | frozenset):
        return in_order(given)
    return [given] if isinstance(given, str) else () if given is None else given


@dataclass(frozen=True, config=_CONFIG)
class Task:
    """Work for the handler of its kind, once all its prerequisites have succeeded."""

    id: TaskId
    kind: str
    input: Any = None
    prerequisites: Annotated[Sequence[TaskId], BeforeValidator(_ids), AfterValidator(tuple)] = ()

    def to_dict(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "kind": self.kind,
            "input": thaw(self.input),
            "prerequisites": list(self.prerequisites),
        }

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        return cls(**data)


@dataclass(frozen=True, config=_CONFIG)
class TaskResult:
    """How a task finished."""

    task_id: TaskId
    output: Any = None
    failed: bool = False
    error: str | None = None

    def to_dict(self) -> dict[str, Any]:
        return {
            "task_id": self.task_id,
            "output": thaw(self.output),
            "failed": self.failed,
            "error": self.error,
        }

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        return cls(**data)


class PlanState(BaseModel):
    """A base for a flow's state. Tasks accumulate by id, and results keep the tasks' order."""

    tasks: Annotated[list[Task], Merge.keyed("id")] = []
    results: Annotated[list[TaskResult], Merge.keyed("task_id")] = []
