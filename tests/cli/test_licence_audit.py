import json
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples/licence_audit.py"
PACKAGES = {
    "shop": "License: MIT\nRequires-Dist: Cart_Lib>=2\nRequires-Dist: ghost\n"
    "Requires-Dist: docs; extra == 'docs'",
    "cart_lib": "License-Expression: MIT AND GPL-3.0\nRequires-Dist: shop\nRequires-Dist: dual",
    "dual": "License-Expression: GPL-2.0-only OR Apache-2.0",
}


@pytest.mark.parametrize("target", ["local", "langgraph", "adk"])
def test_the_audit_finds_what_is_wrong(flowc, quick, target):
    for name, fields in PACKAGES.items():
        flowc.write(
            f"site/{name}-1.0.dist-info/METADATA", f"Name: {name}\nVersion: 1.0\n{fields}\n"
        )
    flowc.write("audit.py", EXAMPLE.read_text())
    sys.path.append(str(flowc.folder / "site"))
    input = json.dumps({"wanted": ["Shop"]})
    quick("run", "audit.py", "--input", input, "--target", target, "--run-id", "r", code=3)
    state = quick("resume", "audit.py", "r", "--approve", "licence_audit:report:1:gate").json
    assert state["findings"] == [
        "cart-lib has a licence that is not on the list: MIT AND GPL-3.0.",
        "ghost is not installed.",
        "shop needs cart-lib>=2, but 1.0 is installed.",
    ]
    assert list(state["report"]) == ["cart-lib 1.0", "dual 1.0", "shop 1.0"]
