"""The process in which scripts run: a request on each line in, a reply on each line out.

Each script gets a new QuickJS runtime, into which nothing of the host is passed but JSON text.
"""

import faulthandler
import json
import sys

import quickjs

# It returns the function that starts `main`, and keeps its own state out of the script's reach.
_PRELUDE = """
(input) => {
  const { parse, stringify } = JSON, lines = [], params = parse(input);
  const show = (value) => typeof value === "object" ? stringify(value) : String(value);
  const print = (...values) => { lines.push(values.map(show).join(" ") + "\\n"); };
  const console = { log: print, info: print, warn: print, error: print, debug: print };
  Object.assign(globalThis, { params, print, console });
  let reply;
  const run = async () => {
    try {
      if (typeof main !== "function" && typeof ret === "undefined")
        throw "It defines no function main({params}).";
      const value = await (typeof main === "function" ? main({ params }) : ret);
      reply = stringify({ __proto__: null, value, stdout: lines.join("") });
    } catch (error) {
      reply = '{"limit":"memory"}';  // stands if there is no room to describe the error
      const text = error instanceof Error ? `${error}\\n${error.stack}` : show(error);
      reply = stringify({ __proto__: null, error: text });
    }
  };
  return (start) => start ? void run() : reply;
}
"""
_STACK_BYTES = 512 * 1024


def _run(script: str, params: str, memory: int) -> str:
    context = quickjs.Context()
    context.set_memory_limit(memory)
    context.set_max_stack_size(_STACK_BYTES)
    try:
        step = context.eval(_PRELUDE)(params)
        context.eval(script + "\n;undefined")
        step(True)
        while (reply := step(False)) is None:
            if not context.execute_pending_job():
                return _failure("It awaits a promise that nothing will settle.")
    except (quickjs.JSException, MemoryError, ValueError) as error:
        return _failure(str(error))
    return _failure(json.loads(reply)["error"]) if reply.startswith('{"error"') else str(reply)


def _failure(text: str) -> str:
    lines = [line.strip() for line in text[:2000].splitlines() if line.strip()]
    # With no memory left for an error object, QuickJS throws null.
    if not lines or lines[0] == "null" or "out of memory" in lines[0]:
        return '{"limit":"memory"}'
    return json.dumps({"error": " ".join(lines[:2]).replace("<input>:", "line ")})


def main() -> None:
    for line in sys.stdin.buffer:
        script, params, seconds, memory, largest = json.loads(line)
        # This watchdog ends the process wherever the script is stuck, even if the parent is gone.
        faulthandler.dump_traceback_later(seconds, exit=True)
        reply = _run(script, params, memory).encode()
        faulthandler.cancel_dump_traceback_later()
        sys.stdout.buffer.write((reply if len(reply) <= largest else b'{"limit":"result"}') + b"\n")
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
