"""`[tool.flowc]`, from the nearest `pyproject.toml`."""

from __future__ import annotations

import secrets
import tomllib
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, Field, ValidationError

from flowc.errors import UsageError, did_you_mean, explain
from flowc_parity.replay.driver import Stress
from flowc_parity.scenarios.scenario import AllowedAddress, Scenario, Several, Strict

#: What the project, the command line and a scenario say of these is added together.
_LISTS = ("ignore", "allow")


class Settings(Strict):
    model_config = ConfigDict(alias_generator=lambda name: name.replace("_", "-"))

    scenarios: Several[Path] = []
    targets: Several[str] = []
    ignore: Several[str] = []
    allow: Several[AllowedAddress] = []
    fail_under: float = Field(default=0, ge=0, le=100)
    shuffle: bool = False
    seed: int | None = None
    restart: bool = False
    runner: bool = False
    junit: Path | None = None
    json_report: Path | None = None
    html: Path | None = None

    def given(self, **options: Any) -> Settings:
        """With the options that were given on a command line, and a seed if it is to shuffle."""
        update = {name: value for name, value in options.items() if value not in (None, [])}
        for name in _LISTS:
            update[name] = [*getattr(self, name), *update.get(name, ())]
        settings = self.model_copy(update=update)
        if update.get("shuffle") is False:
            settings.seed = None
        elif settings.shuffle and settings.seed is None:
            settings.seed = new_seed()
        return settings

    @property
    def stress(self) -> Stress:
        return Stress(self.seed, self.restart)

    def applied_to(self, scenario: Scenario) -> Scenario:
        lists = {name: [*getattr(scenario, name), *getattr(self, name)] for name in _LISTS}
        return scenario.model_copy(update=lists)


def new_seed() -> int:
    return secrets.randbelow(1_000_000)


def load_settings(folder: Path) -> Settings:
    """Its paths start from the file's folder."""
    files = (parent / "pyproject.toml" for parent in (folder, *folder.parents))
    if (file := next(filter(Path.is_file, files), None)) is None:
        return Settings()
    try:
        table = tomllib.loads(file.read_text(encoding="utf-8-sig")).get("tool", {}).get("flowc", {})
        settings = Settings.model_validate(table)
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise UsageError(f"{file}: not valid TOML: {error}") from None
    except ValidationError as error:
        known = [str(field.alias) for field in Settings.model_fields.values()]
        unknown = [e["loc"][0] for e in error.errors() if e["type"] == "extra_forbidden"]
        if unknown:
            hint = did_you_mean(unknown[0], known)
            raise UsageError(f"{file}: [tool.flowc] has no {unknown[0]!r}. {hint}") from None
        raise UsageError(f"{file}: in [tool.flowc], {explain(error)}") from None
    base = Path() if file.parent == Path.cwd() else file.parent
    settings.scenarios = [base / path for path in settings.scenarios]
    for name in ("junit", "json_report", "html"):
        setattr(settings, name, (path := getattr(settings, name)) and base / path)
    return settings
