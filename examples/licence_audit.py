"""Audits the licences and dependencies of installed Python packages. It needs no key or network.

    flowc run examples/licence_audit.py
    flowc run examples/licence_audit.py --input '{"wanted": ["pytest"], "allowed": ["MIT"]}'

It reads the wanted packages, then what they require, and so on, one level each time round the loop.
Two checks then run side by side, and a person signs off what they found.
"""

import re
from importlib import metadata
from typing import Annotated

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from pydantic import BaseModel

from flowc import END, Flow, Map, Merge, Reset, tool


class Package(BaseModel):
    name: str
    version: str | None = None  # None if it is not installed
    licence: str = "unknown"
    requires: dict[str, str] = {}  # name -> the versions that will do


class Audit(BaseModel):
    wanted: list[str] = ["flowc"]
    allowed: list[str] = ["MIT", "BSD", "Apache", "ISC", "PSF", "Python Software Foundation"]
    packages: Annotated[list[Package], Merge.keyed("name")] = []
    findings: Annotated[list[str], Merge.append] = []
    report: dict[str, str] = {}


@tool(timeout=30)
def read_package(name: str) -> Package:
    """Reads what an installed package says about itself."""
    try:
        found = metadata.distribution(name)
    except metadata.PackageNotFoundError:
        return Package(name=name)
    requires: dict[str, str] = {
        canonicalize_name(need.name): str(need.specifier)
        for need in map(Requirement, found.requires or [])
        if need.marker is None or need.marker.evaluate({"extra": ""})
    }
    return Package(name=name, version=found.version, licence=licence_of(found), requires=requires)


def licence_of(found: metadata.Distribution) -> str:
    """Packages state a licence in one of three ways. The newest is the most exact."""
    fields = found.metadata.json
    classifiers = [c for c in fields.get("classifier", []) if c.startswith("License ::")]
    return (
        str(fields.get("license_expression", ""))
        or " AND ".join(classifier.split(" :: ")[-1] for classifier in classifiers)
        or str(fields.get("license", "")).strip().partition("\n")[0]
        or "unknown"
    )


def unread(audit: Audit) -> list[str]:
    """The packages that are wanted or required, and have not been read yet."""
    names: set[str] = {canonicalize_name(name) for name in audit.wanted}
    names |= {name for package in audit.packages for name in package.requires}
    return sorted(names - {package.name for package in audit.packages})


def next_step(audit: Audit) -> str:
    return "deeper" if unread(audit) else "complete"


def survey(audit: Audit, ctx):
    ctx.progress(f"Read {len(audit.packages)} packages.")
    return {"findings": [f"{name} lies too deep, and was not read." for name in unread(audit)]}


def check_licences(audit: Audit):
    def is_allowed(licence: str) -> bool:
        # "A OR B" needs either, and "A AND B" both. With brackets, play safe and ask for all.
        choices = [licence] if "(" in licence else licence.split(" OR ")
        return any(all(map(is_listed, re.split(" AND | OR ", choice))) for choice in choices)

    def is_listed(licence: str) -> bool:
        return any(re.search(rf"\b{re.escape(name)}\b", licence) for name in audit.allowed)

    return {
        "findings": [
            f"{package.name} has a licence that is not on the list: {package.licence}."
            for package in audit.packages
            if package.version and not is_allowed(package.licence)
        ]
    }


def check_versions(audit: Audit):
    installed = {package.name: package.version for package in audit.packages}
    missing = [f"{name} is not installed." for name, version in installed.items() if not version]
    conflicts = [
        f"{package.name} needs {name}{versions}, but {version} is installed."
        for package in audit.packages
        for name, versions in package.requires.items()
        if (version := installed.get(name))
        and not SpecifierSet(versions).contains(version, prereleases=True)
    ]
    return {"findings": missing + conflicts}


def for_sign_off(audit: Audit):
    return {"packages": len(audit.packages), "findings": audit.findings}


def write_report(audit: Audit):
    report = {f"{p.name} {p.version}": p.licence for p in audit.packages if p.version}
    return {"report": dict(sorted(report.items())), "packages": Reset([])}


flow = Flow("licence_audit", Audit)
flow.node("read", Map(unread, read_package, into="packages"))
flow.node("survey", survey)
flow.node("licences", check_licences)
flow.node("versions", check_versions)
flow.join("report", write_report, pause=for_sign_off)

flow.route(
    "read", next_step, {"deeper": "read", "complete": "survey"}, max_loops=8, on_exhausted="survey"
)
flow.edge("survey", ["licences", "versions"])
flow.edge(["licences", "versions"], "report")
flow.edge("report", END)
