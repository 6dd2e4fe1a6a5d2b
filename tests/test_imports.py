"""The import contracts leave out imports for type checking, which can hide a circle."""

import grimp
import networkx as nx

PACKAGES = ("flowc", "flowc_adk", "flowc_langgraph", "flowc_temporal")
TARGETS = PACKAGES[1:]


def imports():
    found = grimp.build_graph(*PACKAGES, cache_dir=None)
    return [(m, to) for m in found.modules for to in found.find_modules_directly_imported_by(m)]


def test_the_kernel_and_the_targets_have_no_import_circle():
    circles = [c for c in nx.strongly_connected_components(nx.DiGraph(imports())) if len(c) > 1]
    checked = ("flowc.kernel", "flowc.hosting", *TARGETS)
    assert [sorted(c) for c in circles if any(name.startswith(checked) for name in c)] == []


def test_targets_need_nothing_else_of_flowc_for_their_types():
    used = {to for module, to in imports() if module.startswith(TARGETS)}
    assert {name for name in used if not name.startswith(TARGETS)} == {
        "flowc.engine",
        "flowc.targets",
    }
