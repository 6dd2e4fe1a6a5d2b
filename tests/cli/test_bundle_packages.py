"""The pins and the wheels that a bundle installs from."""

import zipfile

from support.bundles import ROOT, copied, tree


def test_imports_are_pinned_with_their_dependencies(flowc, job):
    from importlib.metadata import version

    done = job("--require=psycopg[binary]", read="import jsonschema, not_there; ''")
    lines = flowc.read("out/requirements.txt").splitlines()
    pinned = ["jsonschema", "rpds-py", "psycopg-binary", "langgraph", "pydantic-core"]
    assert {f"{name}=={version(name)}" for name in pinned} < set(lines)
    assert all("==" in line and "://" not in line for line in lines[2:])
    assert not any(line.startswith(("pytest", "openai", "google-adk")) for line in lines)
    assert "imports not_there, which is not installed" in done.err
    assert "is not. Install it" in job("--require=not-there", code=2).err


def test_a_package_that_no_index_has_goes_in_as_a_wheel(flowc, job, monkeypatch):
    site, about = "../site-packages", "../site-packages/in_house-2.0.dist-info"
    files = {
        f"{site}/in_house.py": "WORD = 'ours'",
        f"{about}/METADATA": "Name: in-house\nVersion: 2.0\nRequires-Dist: attrs\n",
        f"{about}/WHEEL": "Wheel-Version: 1.0\nTag: py3-none-any\n",
        f"{about}/RECORD": "in_house.py,,\n",
        f"{about}/direct_url.json": '{"url": "file:///somewhere", "dir_info": {}}',
    }
    for name, text in files.items():
        flowc.write(name, text)
    monkeypatch.syspath_prepend((flowc.folder / site).resolve())
    job(top="import in_house")
    (wheel,) = flowc.folder.glob("out/flowc_wheels/in_house-2.0+*")
    assert zipfile.Path(wheel, "in_house.py").read_text() == "WORD = 'ours'"
    pins = flowc.read("out/requirements.txt")
    assert f"in-house=={wheel.name.split('-')[1]}\n" in pins and "\nattrs==" in pins
    assert copied(flowc) == {"job.py"}


def test_a_target_of_ones_own_gets_the_default_bundle(flowc, job, quick, monkeypatch):
    about = "../plugin/flowc_plain-1.dist-info"
    flowc.write(f"{about}/METADATA", "Name: flowc-plain\nVersion: 1\nRequires-Dist: flowc\n")
    flowc.write(f"{about}/entry_points.txt", "[flowc.targets]\nplain = flowc_plain:target\n")
    flowc.write(f"{about}/direct_url.json", '{"url": "file:///x", "dir_info": {"editable": true}}')
    job()
    monkeypatch.syspath_prepend(flowc.folder.with_name("plugin"))
    monkeypatch.syspath_prepend(ROOT / "examples/custom_target")
    quick("compile", "job.py", "-t", "plain", "-o", "plain", "--bundle")
    (wheel,) = flowc.folder.glob("plain/flowc_wheels/flowc_plain-1+*")
    assert zipfile.Path(wheel, "flowc_plain/runner.py").exists()
    assert "\nflowc-plain==1+" in flowc.read("plain/requirements.txt")
    assert set(tree(flowc.folder / "plain/flow_source")) == {"job.py"}


def test_a_model_that_text_names_brings_its_library(flowc, job):
    top = "from flowc import generate\nMODEL = 'anthropic:any'"
    job(top=top, read="asking = lambda ctx: generate(ctx, MODEL, 'Hi'); ''")
    assert "pydantic-ai-slim==" in flowc.read("out/requirements.txt")
