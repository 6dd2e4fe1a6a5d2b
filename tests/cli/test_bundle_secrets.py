"""Secrets stay out of a bundle, and one whose runs store secrets asks for a key."""

import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from support import program
from support.bundles import BUNDLE, FLOW, SCENARIO, copied, deployed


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
