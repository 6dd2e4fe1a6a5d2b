"""A bundle's folder: making it again, checking it, and sharing it with other files."""

import shutil

import pytest
from support.bundles import BUNDLE, SCENARIO, copied, deployed, tree


@pytest.mark.parametrize("target", ["langgraph", "adk", "temporal"])
def test_a_bundle_is_the_same_wherever_it_is_made(flowc, target):
    command = ["compile", "flows.py:gated", "--target", target, "--bundle", "--out"]
    flowc(*command, "out")
    first = tree(flowc.folder / "out")
    flowc.folder = flowc.folder.rename(flowc.folder.with_name("elsewhere"))
    flowc(*command, "other/place")
    assert tree(flowc.folder / "other/place") == first
    if target == "adk":
        inside = {name.partition("/")[2] for name in first if name != ".flowc-generated.json"}
        assert {"__init__.py", "agent.py", "requirements.txt", "flow_source/flows.py"} < inside
        assert "" not in inside


def test_check_and_recompile_follow_the_sources(flowc, job, quick):
    check = ["compile", "job.py", *BUNDLE, "--check"]
    files = {f"data/{name}.txt": "" for name in ("a", "b", "c", "deep/d")}
    job(read="str(os.listdir(HERE / 'data'))", files=files)
    quick(*check)
    flowc.write("data/a.txt", "changed")
    assert "a.txt is stale" in quick(*check, code=1).out
    for name in ("b", "c", "deep/d"):
        (flowc.folder / f"data/{name}.txt").unlink()
    assert "b.txt is no longer needed" in quick(*check, code=1).out
    flowc.write("out/flow_source/data/c.txt", "edited")
    flowc.write("out/flow_source/mine.txt", "")
    assert "Removed out/flow_source/data/b.txt" in quick(*check[:-1]).out
    assert copied(flowc) == {"job.py", "data/a.txt", "data/c.txt.edited", "mine.txt"}
    assert not (flowc.folder / "out/flow_source/data/deep").exists()
    quick(*check)

    quick("compile", "job.py", *BUNDLE[:-1])
    assert set(tree(flowc.folder / "out")) == {
        *("graph.py", "langgraph.json", ".flowc-generated.json"),
        *("flow_source/mine.txt", "flow_source/data/c.txt.edited"),
    }


def test_bundles_that_share_a_folder_leave_each_other_whole(flowc, job, quick):
    job()
    agents = [["compile", flow, "-t", "adk", *BUNDLE[2:]] for flow in ("job.py", "flows.py:gated")]
    for command in agents:
        quick(*command)
    refused = quick("compile", "job.py", "-t", "temporal", *BUNDLE[2:], code=2)
    assert "has the bundle of graph.py" in refused.err
    for command in [*agents, ["compile", "job.py", *BUNDLE]]:
        quick(*command, "--check")


def test_the_users_own_files_are_never_in_the_way_of_a_copy(flowc, job):
    assert "where its copies go" in job(file="out/flow_source/job.py", code=2).err
    shutil.rmtree(flowc.folder / "out")
    assert "Nothing was written" in job(files={"out/requirements.txt": "mine"}, code=2).err
    assert tree(flowc.folder / "out") == {"requirements.txt": b"mine"}


@pytest.mark.parametrize("target", ["langgraph", "adk", "temporal"])
def test_parity_runs_a_bundle_beside_its_source(flowc, job, quick, target, request):
    if target == "temporal":
        request.getfixturevalue("temporal")
    kinds = "from pydantic import BaseModel\nclass Item(BaseModel):\n    text: str"
    job(
        top="from kinds import Item\n@tool\ndef get() -> Item: return Item(text='A')",
        read="import kinds; item = await ctx.call(get); item.text * isinstance(item, kinds.Item)",
        files={
            "kinds.py": kinds,
            "job.scenarios.yaml": SCENARIO + SCENARIO.split("\n", 2)[2].replace("one", "two"),
        },
    )
    quick("compile", "job.py", "-t", target, "-o", "built", "--bundle")
    parity = ["parity", "job.scenarios.yaml", "--target", target]
    quick(*parity, "--compiled", f"{target}=built")
    (copy,) = flowc.folder.glob("built/**/kinds.py")
    copy.write_text(f"{kinds} = 'edited'")
    failed = quick(*parity, "--compiled", f"{target}=built", code=1)
    assert "kinds.py is not the same as" in failed.out + failed.err


def test_a_copy_that_was_lost_on_the_way_stops_the_start(flowc, job):
    job(read="(HERE / 'a.log').read_text()", files={"a.log": ""})
    (flowc.folder / "out/flow_source/a.log").unlink()
    assert "This bundle lacks" in deployed(flowc).stderr
