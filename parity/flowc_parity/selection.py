"""Which targets a check covers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from flowc.targets import LOCAL, find_target, target_names


@dataclass(frozen=True)
class Selection:
    names: list[str]
    #: Why each other target is not among them.
    left_out: dict[str, str] = field(default_factory=dict)

    @property
    def too_few(self) -> str | None:
        if len(self.names) > 1:
            return None
        return (
            "Only the local target ran, which proves no parity. Install an engine's extra, "
            "such as 'flowc[langgraph]' or 'flowc[adk]', or name another with --target."
        )


def select_targets(asked: Sequence[str] = ()) -> Selection:
    """Those asked for, or the installed standalone ones. Raises `MissingExtra`.

    Local always comes first. Real calls are made there, and the others are compared with it.
    """
    if asked:
        others = [name for name in dict.fromkeys(asked) if name != LOCAL]
        for name in others:
            find_target(name).require()
        return Selection([LOCAL, *others])
    names, left_out = [LOCAL], {}
    for name in target_names()[1:]:
        target = find_target(name)
        if not target.is_installed():
            left_out[name] = f"it needs 'flowc[{target.extra or name}]'"
        elif not target.standalone:
            left_out[name] = f"it needs a server, so ask for it with --target {name}"
        else:
            names.append(name)
    return Selection(names, left_out)
