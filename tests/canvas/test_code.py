import asyncio

import pytest
from support.canvases import canvas, code, const, end, outputs_of, ref, start

from flowc import FlowError, FlowRunner
from flowc.canvas import Limits, Settings, parse_canvas, sandbox


def script(source, **values):
    return canvas(start(), code("c", source, **values), end(out=ref("c")))


async def run(source, **limits):
    document = script(source, n=const(2), text=const('é\n"😀'))
    return (await outputs_of(document, settings=Settings(limits=Limits(**limits))))["out"]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("function main({params}) { return params }", {"n": 2, "text": 'é\n"😀'}),
        ("async function main({params}) { return await Promise.all([params.n]) }", {"result": [2]}),
        ("const main = () => 0 // a comment", {"result": 0}),
        ("var ret = {twice: params.n * 2}", {"twice": 4}),
        ("function main() { console.log('a', {b: 1}) }", {"stdout": 'a {"b":1}\n'}),
        (
            "function main() { return {error: 'mine', limit: 'memory'} }",
            {"error": "mine", "limit": "memory"},
        ),
    ],
)
async def test_results(source, expected):
    assert await run(source) == expected


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("function main( {", "SyntaxError"),
        (
            "async function main() {\n await 1; throw new Error('no') }",
            r"Error: no at main \(line 2",
        ),
        ("function other() {}", "no function main"),
        ("function main() { return new Promise(() => {}) }", "nothing will settle"),
        ("function main() { return main() }", "call stack"),
        (
            "function main() { let a = []; for (let i = 0; i < 200; i++) a = [a]; return a }",
            "nested",
        ),
        ("function main() { return 'x'.repeat(2000) }", "over 1,000 bytes"),
        ("async function main() { await import('std') }", "could not load module"),
    ],
)
async def test_errors(source, message):
    with pytest.raises(FlowError, match=message):
        await run(source, response_bytes=1000)


async def test_a_script_sees_neither_the_host_nor_an_earlier_script():
    await run("function main() { globalThis.left = 1; Object.prototype.spoiled = 1 }")
    names = ["require", "process", "fetch", "std", "os", "XMLHttpRequest", "left", "spoiled"]
    source = f"function main() {{ return {names}.filter((name) => name in globalThis) }}"
    assert await run(source) == {"result": []}


@pytest.mark.parametrize(
    "body",
    [
        "for (;;);",
        "for (;;) await 1;",
        "/(a+)+$/.test('a'.repeat(60) + 'b');",
        "for (;;) try { for (;;); } catch {}",
    ],
)
async def test_an_endless_script_runs_out_of_time(body):
    with pytest.raises(FlowError, match=r"did not finish in 0\.3 s") as failed:
        await run(f"async function main() {{ {body} }}", code_seconds=0.3)
    assert failed.value.kind == "timeout"


@pytest.mark.parametrize(
    "body",
    [
        "const a = []; for (;;) a.push({a: [1]});",
        "new ArrayBuffer(2 ** 30);",
        "for (globalThis.a = [];;) a = [a, {}];",
    ],
)
async def test_a_greedy_script_runs_out_of_memory(body):
    with pytest.raises(FlowError, match="needs over 8 MiB"):
        await run(f"function main() {{ {body} }}", code_bytes=8 * 2**20, code_seconds=120)


async def test_other_runs_go_on_beside_an_endless_script_and_canceling_ends_its_process(
    monkeypatch,
):
    workers, take = [], sandbox._take_worker
    monkeypatch.setattr(sandbox, "_take_worker", lambda: workers.append(w := take()) or w)
    patient = Settings(limits=Limits(code_seconds=200))
    runner = FlowRunner(parse_canvas(script("function main() { for (;;); }"), patient))
    run_id = await runner.start()
    while not workers:
        await asyncio.sleep(0.01)
    results = await asyncio.gather(*(run(f"function main() {{ return {n} }}") for n in range(20)))
    assert results == [{"result": n} for n in range(20)]
    assert (await runner.get(run_id)).status == "running" and workers[0].poll() is None
    assert (await runner.cancel(run_id)).status == "canceled"
    await asyncio.to_thread(workers[0].wait, 60)
