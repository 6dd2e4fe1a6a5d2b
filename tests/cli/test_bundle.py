"""The modules and data that a bundle takes, so that it runs without its source."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from support.bundles import BUNDLE, ROOT, copied, result


def test_modules_of_every_kind_run_without_the_source(flowc, job, monkeypatch):
    needed = {
        "top.py": "WORD = 'top'",
        "late.py": "from pack.inner import WORD",
        "pack/__init__.py": "",
        "pack/inner.py": "from . import deep\nWORD = deep.WORD",
        "pack/deep.py": "WORD = 'deep'",
        "space/inner/part.py": "WORD = 'space'",
        "plugins/a.py": "WORD = 'plugin'",
        "lib/vendored.py": "WORD = 'lib'",
        "../shared/sibling.py": "WORD = 'sibling'",
    }
    monkeypatch.syspath_prepend(flowc.folder.with_name("shared"))
    job(
        top="import importlib, sys, top\nsys.path.append(str(HERE / 'lib'))\n"
        "if __name__ == '__main__':\n    import script_only",
        read="import late, sibling, vendored; from space.inner import part; "
        "plugin = importlib.import_module(f'plugins.{state.name}'); "
        "' '.join(m.WORD for m in (top, late, part, plugin, vendored, sibling))",
        files=needed | {"pack/unused.py": "", "script_only.py": ""},
    )
    inside = {os.path.normpath(f"my project/{name}") for name in [*needed, "job.py"]}
    assert copied(flowc) == inside
    shutil.rmtree(flowc.folder.with_name("shared"))
    assert result(flowc)["text"] == "top deep space plugin lib sibling"


@pytest.mark.parametrize(
    ("top", "read"),
    [
        ("", "(HERE / 'data' / 'a.txt').read_text()"),
        ("DATA = HERE / 'data'", "(DATA / 'a.txt').read_text()"),
        ("", "(HERE / 'data' / f'{state.name}.txt').read_text()"),
        ("", "open(os.path.join(os.path.dirname(__file__), 'data', state.name + '.txt')).read()"),
        ("", "open(os.path.dirname(os.path.abspath(__file__)) + '/data/a.txt').read()"),
        ("", "open(f'{HERE}/data/a.txt').read()"),
        ("", "Path(__file__).resolve().parents[0].joinpath('data/a.txt').read_text()"),
        ("", "next(Path(__file__).with_name('data').glob('*.txt')).read_text()"),
        ("", "f'sqlite:///{HERE}/data/a.txt'"),
        ("def read(name): return (HERE / name).read_text()", "read('data/a.txt')"),
        ("def data(): return HERE / 'data'", "(data() / 'a.txt').read_text()"),
        ("class Config: file = HERE / 'data/a.txt'", "Config.file.read_text()"),
        ("from importlib.resources import files", "(files('data') / 'a.txt').read_text()"),
        ("TEXT = eval('HERE / \"data/a.txt\"').read_text()", "TEXT"),
    ],
)
def test_data_is_found_and_nothing_else(flowc, job, top, read):
    job(top=top, read=read, files={"data/a.txt": "A", "data/big.csv": "", "notes.txt": ""})
    assert copied(flowc) == {"job.py", "data/a.txt"}


def test_data_above_a_package_keeps_its_place(flowc, job):
    files = {
        "src/app/__init__.py": "",
        "src/app/places.py": "from pathlib import Path\nROOT = Path(__file__).parents[2]",
        "src/app/hello.sh": "#!/bin/sh\nprintf hello",
        "src/prompts/[é] a.md": "A",
    }
    for name, text in files.items():
        flowc.write(name, text)
    (flowc.folder / "src/app/hello.sh").chmod(0o755)
    job(
        file="src/app/job.py",
        top="import subprocess\nfrom .places import ROOT as TOP",
        read="said = await ctx.once('x', lambda: subprocess.check_output([HERE / 'hello.sh'])); "
        "said.decode() + (TOP / 'src/prompts' / '[é] a.md').read_text()",
    )
    assert copied(flowc) == {*files, "src/app/job.py"}
    assert result(flowc)["text"] == "helloA"


def test_what_a_flow_only_writes_is_left_out(flowc, job):
    read = "(HERE / 'a.log').write_text('x'); open(HERE / 'b.log', 'a').close(); ''"
    job(read=read, files={"a.log": "", "b.log": ""})
    assert copied(flowc) == {"job.py"}


def test_no_path_is_followed_that_does_not_come_from_the_module(flowc, job):
    flowc.write("../outside.txt", "")
    parts = ", ".join(map(repr, ["", *flowc.folder.parent.parts[1:], "outside.txt"]))
    job(read=f"os.path.join({parts}) + str(HERE / {'long ' * 100!r}) + str(HERE / '\\0')")
    assert copied(flowc) == {"job.py"}


def test_include_adds_files_folders_patterns_and_modules(flowc, job, quick):
    files = dict.fromkeys(["a.txt", "docs/b.md", "c.csv", "helper.py", "docs/.env"], "")
    given = ["a.txt", "docs", "*.csv", "plugin", "xxhash"]
    done = job(
        *(f"--include={name}" for name in given), files=files | {"plugin.py": "import helper"}
    )
    assert copied(flowc) == {"job.py", "plugin.py", *files} - {"docs/.env"}
    assert "docs/.env, which is a .env file" in done.err
    assert "names no file" in job("--include", "nothing.txt", code=2).err
    assert "is a .env file" in job("--include", "docs/.env", code=2).err
    assert "Give --bundle" in quick("compile", "job.py", *BUNDLE[:-1], "--include=a", code=2).err


@pytest.mark.parametrize(
    ("top", "message"),
    [
        ("import local", "The flow imports local.py, which is ignored by git"),
        ("(HERE / 'local.txt').read_text()", "reads local.txt, which is ignored by git"),
        ("open('a.txt').close()", "reads a.txt from the working directory"),
    ],
)
def test_a_flow_that_could_not_start_is_refused(flowc, job, top, message):
    files = {".gitignore": "local.*", "local.py": "", "local.txt": "", "a.txt": ""}
    assert message in job(top=top, files=files, code=2).err
    assert not (flowc.folder / "out").exists()


def test_too_much_data_is_refused_unread(flowc, job):
    with (flowc.folder / "huge.bin").open("wb") as file:
        file.truncate(10**12)
    assert "over 100 MB" in job(read="(HERE / 'huge.bin').read_text()", code=2).err


def test_the_users_module_may_be_called_graph(flowc, job):
    job(file="graph.py", read="'mine'")
    assert result(flowc)["text"] == "mine"


@pytest.mark.parametrize("file", ["agent.py", "job_agent.py"])
def test_the_users_module_may_be_called_agent_but_not_as_its_folder(flowc, job, quick, file):
    job(file=file)
    command = ["compile", file, "-t", "adk", "-o", "agents", "--bundle"]
    if file == "job_agent.py":
        assert "Rename that, or the flow" in quick(*command, code=2).err
        return
    quick(*command)
    (flowc.folder / file).unlink()
    script = "import job_agent; print(job_agent.agent.root_agent.name)"
    shown = subprocess.check_output([sys.executable, "-c", script], cwd=flowc.folder / "agents")
    assert shown == b"job\n"


def test_a_canvas_takes_its_settings_along(flowc, quick, monkeypatch):
    canvas = json.loads((ROOT / "examples/canvases/grade.json").read_text())
    last = canvas["nodes"][0]["id"]
    canvas["nodes"].append({"id": "mine", "type": "stamp", "data": {}})
    for edge in canvas["edges"]:
        edge["sourceNodeID"] = "mine" if edge["sourceNodeID"] == last else edge["sourceNodeID"]
    canvas["edges"].append({"sourceNodeID": last, "targetNodeID": "mine"})
    flowc.write("canvases/grade.json", json.dumps(canvas))
    flowc.write("stamp.txt", "")
    flowc.write(
        "site_settings.py",
        "from pathlib import Path\nfrom flowc.canvas import Settings\n"
        "def stamp(inputs): return {'text': Path(__file__).with_name('stamp.txt').read_text()}\n"
        "settings = Settings(nodes={'stamp': stamp})",
    )
    with monkeypatch.context() as patch:
        patch.setenv("FLOWC_CANVAS_SETTINGS", str(flowc.folder / "site_settings.py"))
        quick("compile", "canvases/grade.json", *BUNDLE)
    assert copied(flowc) == {"canvases/grade.json", "site_settings.py", "stamp.txt"}
    assert "mine" in [node["id"] for node in result(flowc, {"score": 70})["canvas_nodes"]]
