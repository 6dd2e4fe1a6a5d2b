import gzip
import json
import ssl
import subprocess
import threading

import pytest
from support import program
from support.canvases import (
    canvas,
    completion,
    const,
    end,
    http,
    node,
    outputs_of,
    ref,
    remote,
    start,
    template,
)
from support.model_server import ModelServer

from flowc import FlowError, FlowRunner, UsageError
from flowc.canvas import Limits, Settings, canvas_outputs, load_canvas, transport
from flowc.canvas.addresses import may_connect


def fetching(url, method="GET", **data):
    return canvas(start(), http(url, method, **data), end(out=ref("h")))


def allowing(*servers, **more):
    return Settings(allowed_hosts=[server.host for server in servers], **more)


@pytest.fixture
def names(monkeypatch):
    """Every name resolves to loopback. Lists the look-ups."""
    asked = []

    async def resolve(host, port):
        asked.append(host)
        return ["127.0.0.1"]

    monkeypatch.setattr(transport, "resolve_host", resolve)
    return asked


OWN = (
    "127.0.0.1 127.9.9.9 10.0.0.1 172.16.0.1 192.168.1.1 100.64.0.1 ::1 fd12::1 "
    "::ffff:127.0.0.1 64:ff9b::a00:1 2002:a00:1::"
)
NEVER = (
    "0.0.0.0 :: 169.254.169.254 ::ffff:169.254.169.254 fe80::1%eth0 fd00:ec2::254 "
    "100.100.100.200 168.63.129.16 192.0.0.192 224.0.0.1 255.255.255.255 ff02::1 ::7f00:1 "
    "fec0::1 64:ff9b:1::1"
)
PUBLIC = "93.184.216.34 2606:2800:220:1::1 ::ffff:93.184.216.34"


def test_address_rules():
    def reachable(**rules):
        addresses = f"{OWN} {NEVER} {PUBLIC}".split()
        return " ".join(a for a in addresses if may_connect("name", 80, a, **rules))

    assert reachable() == PUBLIC
    assert reachable(allow_private=True) == f"{OWN} {PUBLIC}"


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        *((rule, True) for rule in ("DB.internal", "db.internal:81", "10.0.0.0/8", "10.1.2.3:81")),
        *((rule, False) for rule in ("internal", "db.internal:80", "10.1.2.4", "[::1]:81")),
    ],
)
def test_allowed_hosts(rule, expected):
    assert may_connect("db.internal.", 81, "10.1.2.3", [rule]) is expected


@pytest.mark.parametrize("hosts", [["http://db"], ["*.db"], ["db:x"], [""], "db"])
def test_an_allowed_host_that_could_never_match_is_refused(hosts):
    with pytest.raises(UsageError):
        Settings(allowed_hosts=hosts)


async def test_only_a_file_reaches_loopback_by_default(tmp_path):
    with remote() as server:
        for host in ("127.0.0.1", "localhost", "2130706433", "[::ffff:127.0.0.1]"):
            with pytest.raises(FlowError, match="may not reach"):
                await outputs_of(fetching(f"http://{host}:{server.port}"))
        path = tmp_path / "own.json"
        path.write_text(json.dumps(fetching(server.url)))
        for graph in (
            load_canvas(path.read_text()),
            load_canvas(path, Settings(allow_private=False)),
        ):
            with pytest.raises(FlowError, match="may not reach"):
                await FlowRunner(graph).run()
        assert server.requests == []
        assert canvas_outputs(await FlowRunner(load_canvas(path)).run())["out"]["body"] == "ok"


async def test_a_redirect_is_checked_and_carries_no_keys_elsewhere():
    with remote() as inner, remote(lambda _: (302, {"location": inner.url}, "")) as outer:
        headers = {name: const("v") for name in ("Authorization", "X-Api-Key", "X-Plain")}
        document = fetching(outer.url, headersValues=headers)
        with pytest.raises(FlowError, match=f"may not reach {inner.host}"):
            await outputs_of(document, settings=allowing(outer))
        assert inner.requests == []
        await outputs_of(document, settings=allowing(outer, inner))
    sent = {name.lower() for name in headers}
    assert sent <= outer.requests[0].headers.keys()
    assert sent & inner.requests[0].headers.keys() == {"x-plain"}


async def test_a_name_is_resolved_once_and_its_address_is_checked(names):
    with remote() as server:
        document = fetching(f"http://mock.test:{server.port}")
        with pytest.raises(FlowError, match="may not reach mock"):
            await outputs_of(document)
        names.clear()
        await outputs_of(document, settings=Settings(allowed_hosts=["mock.test"]))
    assert names == ["mock.test"]
    assert [request.headers["host"] for request in server.requests] == [f"mock.test:{server.port}"]


async def test_a_pinned_connection_verifies_the_certificate_for_the_name(
    names, tmp_path, monkeypatch
):
    pem, options = tmp_path / "cert.pem", "req -x509 -newkey ed25519 -nodes -subj /CN=mock.test"
    files = ["-keyout", tmp_path / "key.pem", "-out", pem]
    command = [program("openssl"), *options.split(), "-addext", "subjectAltName=DNS:mock.test"]
    subprocess.run([*command, *files], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pem, tmp_path / "key.pem")
    monkeypatch.setattr(transport, "_tls", lambda: ssl.create_default_context(cafile=pem))
    with remote(tls=tls) as server:
        settings = allowing(server)
        await outputs_of(fetching(f"https://mock.test:{server.port}"), settings=settings)
        with pytest.raises(FlowError, match="mismatch"):
            await outputs_of(fetching(f"https://other.test:{server.port}"), settings=settings)
    assert len(server.requests) == 1


async def test_the_response_limit_holds_once_decompressed():
    with remote(
        lambda r: (200, {"content-encoding": "gzip"}, gzip.compress(b"x" * int(r.path[1:])))
    ) as server:
        settings = allowing(server, limits=Limits(response_bytes=5000))
        outputs = await outputs_of(fetching(f"{server.url}/5000"), settings=settings)
        assert outputs["out"]["body"] == "x" * 5000
        with pytest.raises(FlowError, match="over 5,000 bytes"):
            await outputs_of(fetching(f"{server.url}/5001"), settings=settings)


async def test_values_stay_text_in_queries_and_json():
    text = 'a&b=#"\n\\, "admin": true'
    body = template('{"in": "<\\"{{s.t}}>", "bare": {{s.t}}, "o": {{s.o}}, "none": {{s.no}}}')
    with remote() as server:
        document = fetching(
            server.url + "/{{s.o.k}}?q={{s.t}}",
            "POST",
            body={"bodyType": "JSON", "json": body},
            paramsValues={"n": const(True)},
        )
        await outputs_of(document, {"t": text, "o": {"k": "x/y"}}, allowing(server))
    (request,) = server.requests
    assert request.path == "/x/y?q=a%26b%3D%23%22%0A%5C%2C+%22admin%22%3A+true&n=true"
    assert request.headers["content-type"] == "application/json"
    assert json.loads(request.body) == {
        "in": f'<"{text}>',
        "bare": text,
        "o": {"k": "x/y"},
        "none": None,
    }


@pytest.mark.parametrize(
    ("kind", "key", "value", "content_type", "sent"),
    [
        ("raw-text", "rawText", template('é"'), "text/plain", 'é"'),
        ("raw-text", "json", template("x"), "text/plain", "x"),
        ("binary", "binary", template("x"), "application/octet-stream", "x"),
        ("form-data", "formDataValues", {"a": const(1)}, "multipart/", 'name="a"\r\n\r\n1\r\n'),
        (
            "x-www-form-urlencoded",
            "xWwwFormUrlencodedValues",
            {"a": const("&")},
            "application/x-www",
            "a=%26",
        ),
    ],
)
async def test_body_types(kind, key, value, content_type, sent):
    with remote() as server:
        document = fetching(server.url, "PUT", body={"bodyType": kind, key: value})
        await outputs_of(document, settings=allowing(server))
    assert server.requests[0].headers["content-type"].startswith(content_type)
    assert sent in server.requests[0].body


async def test_a_line_break_in_a_header_is_refused_without_being_quoted():
    with remote() as server, pytest.raises(FlowError, match="a header is malformed") as failed:
        document = fetching(server.url, headersValues={"X-A": const("hush\r\nX-B: 1")})
        await outputs_of(document, settings=allowing(server))
    assert server.requests == [] and "hush" not in str(failed.value)


async def test_a_dropped_connection_is_retried_and_an_error_status_is_a_result():
    replies = [None, (503, {}, "busy")]
    with remote(lambda _: replies.pop(0)) as server:
        document = fetching(server.url, timeout={"retryTimes": 3})
        out = (await outputs_of(document, settings=allowing(server)))["out"]
    assert (out["statusCode"], out["body"], len(server.requests)) == (503, "busy", 2)


async def test_timeout():
    over = threading.Event()
    with remote(lambda _: over.wait(60) and None) as server:
        with pytest.raises(FlowError, match=r"did not answer in 0\.05 s"):
            await outputs_of(
                fetching(server.url, timeout={"timeout": 50}), settings=allowing(server)
            )
        over.set()


def asking(**inputs):
    values = {name: const(v) for name, v in {"model": "m", "message": "Hi", **inputs}.items()}
    return canvas(start(), node("l", "llm", values), end(text=ref("l.outputText")))


@pytest.mark.parametrize("key", [None, "the-canvas-key"])
async def test_the_operators_key_goes_only_to_the_operators_host(key, monkeypatch):
    with ModelServer(["own"]) as own, remote(lambda _: completion("named")) as named:
        monkeypatch.setenv("OPENAI_BASE_URL", own.url)
        for variable in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
            monkeypatch.setenv(f"OPENAI_{variable}", "operator-secret")
        monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Team: operator-secret")
        document = asking(apiHost=named.url, apiKey=key)
        with pytest.raises(FlowError, match="may not reach"):
            await outputs_of(document, settings=Settings())
        assert await outputs_of(document, settings=allowing(named)) == {"text": "named"}
        assert await outputs_of(asking(), settings=Settings()) == {"text": "own"}
    (request,) = named.requests
    assert "operator-secret" not in repr(request)
    assert request.headers.get("authorization") == (key and f"Bearer {key}")
