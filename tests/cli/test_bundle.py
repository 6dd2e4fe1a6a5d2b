"""What `flowc compile --bundle` takes and leaves, and that the result runs without its source."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
import zipfile
from contextlib import closing
from pathlib import Path

import pytest
from support import program

ROOT = Path(__file__).parents[2]
FLOW = """
import os
from pathlib import Path
from pydantic import BaseModel, SecretStr
from flowc import END, Call, Flow, SubFlow, tool

HERE = Path(__file__).parent
{top}

class State(BaseModel):
    name: str = "a"
    text: str = ""

async def work(state, ctx):
    {body}

flow = Flow("job", State)
flow.node("work", work)
flow.edge("work", END)
{end}
"""
RUN = """
import asyncio, json, sys
import graph
print(json.dumps(asyncio.run(graph.graph.ainvoke(json.loads(sys.argv[1])))))
"""
BUNDLE = ["--target", "langgraph", "--out", "out", "--bundle"]


@pytest.fixture
def job(flowc, quick):
    """Writes job.py and other files, and bundles it."""

    def bundle(*options, read='""', top="", end="", files=(), file="job.py", code=0):
        for name, text in dict(files).items():
            flowc.write(name, text)
        *before, value = read.split("; ")
        body = "; ".join([*before, f'return {{"text": {value}}}'])
        flowc.write(file, FLOW.format(top=top, body=body, end=end))
        return quick("compile", file, *BUNDLE, *options, code=code)

    return bundle


def tree(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def copied(flowc):
    return set(tree(flowc.folder / "out/flow_source"))


def deployed(flowc, input=(), **env):
    """Runs the bundle in another folder and process, once the project is deleted."""
    moved = flowc.folder.with_name("deployed")
    if flowc.folder.exists():
        (flowc.folder / "out").rename(moved)
        shutil.rmtree(flowc.folder)
    command = [sys.executable, "-c", RUN, json.dumps(dict(input))]
    return subprocess.run(command, cwd=moved, env=os.environ | env, capture_output=True, text=True)


def result(flowc, input=(), **env):
    done = deployed(flowc, input, **env)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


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


@pytest.mark.parametrize("checkout", [True, False])
def test_secrets_stores_and_ignored_files_stay_out(flowc, job, quick, checkout):
    if checkout:
        subprocess.run([program("git"), "init", "-q"], cwd=flowc.folder, check=True)
    data = flowc.folder / "data"
    barred = [".env", ".env.prod", "prod.env", "a.secret", "private/b.txt", "deep/c.txt"]
    barred += ["py/pyvenv.cfg", "py/d.txt", "__pycache__/e.pyc", "tmp/CACHEDIR.TAG", ".flowc/f"]
    kept = {"data/a.txt": "", "data/kept.secret": "", "data/deep/.gitignore": "c.txt\n"}
    for name in barred:
        flowc.write(f"data/{name}", "")
    flowc.write(".gitignore", "\ufeff*.secret\r\n!kept.secret\r\nprivate/\r\n")
    flowc.write("../elsewhere.txt", "")
    quick("run", "flows.py:gated", "--store", "data/innocent.csv", code=3)
    with closing(sqlite3.connect(data / "prices.db")) as database:
        database.execute("CREATE TABLE prices (n)")
    links = {"l1": ".env", "l2": "private", "l3": "innocent.csv", "l4": "../../elsewhere.txt"}
    for name, to in (links | {"circle": ".", "fine": "a.txt", "broken": "gone"}).items():
        (data / name).symlink_to(to)

    said = job(read="str(os.listdir(HERE / 'data'))", files=kept).err
    assert copied(flowc) == {"job.py", "data/prices.db", "data/fine", *kept}
    assert "data/innocent.csv, which is a store of runs" in said
    assert "data/l2, which is ignored by git" in said


def test_every_spelling_of_an_env_file_and_credentials_stay_out(flowc, job):
    barred = [".env~", ".env.bak", ".env.swp", "#.env#", ".#.env", "._.env", ".env copy", ".env2"]
    barred += ["prod.ENV", "prod.env~", ".prod.env.swp", "#prod.env#", "prod.env.bak.1", ".envrc"]
    barred += [".envrc~", "prod.env.local", "env.production", "prod.env (1)", ".flaskenv"]
    barred += [".netrc", ".pgpass~", "..npmrc.swp", "id_rsa", "credentials (1).json", "a.p12"]
    barred += ["client_secret_1.json", ".aws/config", ".streamlit/secrets.toml"]
    key = f"-----BEGIN RSA PRIVATE KEY-----\r\n{'A' * 64}\r\n"
    secret = dict.fromkeys(barred, "") | {"tls.pem": key, "a.json": json.dumps({"key": key})}
    flowc.write(".env", secret.setdefault("copied.txt", "KEY=1"))
    kept = dict.fromkeys(["env.md", "environment.yml", "a.txt~", "id_rsa.pub", "secrets.md"], "")
    kept |= {"ca.pem": key.replace("RSA PRIVATE KEY", "CERTIFICATE"), "help.md": key[:33]}
    files = {f"data/{name}": text for name, text in (secret | kept).items()}
    said = job(read="str(os.listdir(HERE / 'data'))", files=files).err
    assert copied(flowc) == {"job.py", *(f"data/{name}" for name in kept)}
    assert "data/.env~, which is a .env file" in said
    assert "holds credentials" in job(top="(HERE / 'data/a.json').read_text()", code=2).err


def test_flowcs_key_is_known_by_its_content(flowc, job, monkeypatch):
    from flowc.state.sealing import known_keys, users_sealer

    users_sealer().seal("so that there is a key")
    monkeypatch.setenv("FLOWC_SECRET_KEY", "a long and random text")
    assert len(known_keys()) == 2
    for key in known_keys():
        done = job(read="(HERE / 'k.txt').read_text()", files={"k.txt": f"{key}\n"}, code=2)
        assert "k.txt, which holds flowc's secret key" in done.err and key not in done.err
    assert not (flowc.folder / "out").exists()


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


def test_a_loaded_env_file_and_the_users_home_stay_out(flowc, job, monkeypatch):
    monkeypatch.setenv("HOME", str(flowc.folder.parent))
    done = job(
        top="(HERE / '.env').read_text(); (Path.home() / 'token').read_text()",
        read="str([*HERE.parent.rglob('*'), *(HERE / state.name).iterdir()])",
        files={".env": "", "../token": "", "notes.txt": "", "a": ""},
    )
    assert copied(flowc) == {"job.py"}
    assert "Set its variables" in done.err and "Add others with --include" in done.err
    assert "whole home folder" in job("--include", "~", code=2).err


def test_too_much_data_is_refused_unread(flowc, job):
    with (flowc.folder / "huge.bin").open("wb") as file:
        file.truncate(10**12)
    assert "over 100 MB" in job(read="(HERE / 'huge.bin').read_text()", code=2).err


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


INNER = """
class Inner(BaseModel):
    keys: list[SecretStr] = []
inner = Flow("inner", Inner)
inner.node("n", lambda state: None)
inner.edge("n", END)
"""


@pytest.mark.parametrize(
    ("top", "read", "holds"),
    [
        (INNER, "await ctx.call(inner); ''", True),
        ("@tool\ndef log_in(key: SecretStr): ...", "await ctx.call(log_in, key='k'); ''", True),
        ("def renew() -> SecretStr: ...", "await ctx.call(renew); ''", True),
        ("", "await ctx.ask('Your key?', SecretStr); ''", True),
        ("deps = {'key': SecretStr('kept out of the log')}", "''", False),
        (INNER, "''", False),
    ],
)
def test_which_flows_need_a_key(flowc, quick, top, read, holds):
    flowc.write("job.py", FLOW.format(top=top, body=read, end=""))
    said = quick("compile", "job.py:flow", *BUNDLE).err
    assert json.loads(flowc.read("out/flowc-bundle.json"))["needs_secret_key"] is holds
    assert ("FLOWC_SECRET_KEY" in said) is holds


SCENARIO = "flow: job.py\nscenarios:\n  - {name: one, live: [get], expect: {state: {text: A}}}\n"


def test_a_bundle_with_secrets_asks_for_the_key_only_once_deployed(flowc, quick):
    text = FLOW.format(top="", body="return {'text': 'A'}", end="")
    flowc.write("job.py", text.replace('name: str = "a"', 'key: SecretStr = SecretStr("hunter2")'))
    flowc.write("job.scenarios.yaml", SCENARIO.replace("live: [get], ", ""))
    quick("compile", "job.py", *BUNDLE)
    quick("compile", "job.py", *BUNDLE, "--check")
    quick("parity", "job.scenarios.yaml", "--target", "langgraph", "--compiled", "langgraph=out")
    assert "FLOWC_SECRET_KEY is not set" in deployed(flowc).stderr
    started = [sys.executable, "-c", "import graph"]
    env = os.environ | {"FLOWC_SECRET_KEY": "a long and random text"}
    subprocess.run(started, cwd=flowc.folder.with_name("deployed"), env=env, check=True)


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
