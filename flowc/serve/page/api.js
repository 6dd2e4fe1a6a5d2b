import { form, h } from "./dom.js";

// The token travels in a header, so it is in no address, log or cookie.
export function authorization() {
  const token = sessionStorage.getItem("token");
  return token ? { authorization: `Bearer ${token}` } : {};
}

// Integers too long for a double stay exact, in both directions.
export const parse = (text) =>
  JSON.parse(text, (_, value, context) =>
    typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(context?.source)
      ? JSON.rawJSON(context.source)
      : value,
  );

async function request(path, options) {
  const response = await fetch(path, { headers: authorization(), ...options });
  if (response.ok) return response;
  const { message } = await response.json().catch(() => ({ message: response.statusText }));
  throw Object.assign(new Error(message), { status: response.status });
}

export const get = async (path) => parse(await (await request(path)).text());

export const post = async (path, body = {}) =>
  (await request(path, { method: "POST", body: JSON.stringify(body) })).json();

// Resolves once the server lets us in, having asked for its token if need be.
export async function signIn(place) {
  const refused = await get("info").then(
    () => false,
    (error) => error.status === 401,
  );
  if (!refused) return;
  const input = h("input", { type: "password", required: true, autocomplete: "off" });
  await new Promise((resolve) => {
    async function enter() {
      sessionStorage.setItem("token", input.value.trim());
      await get("info").catch(() => Promise.reject(new Error("That is not the server's token.")));
      resolve();
    }
    const button = h("button", { className: "primary" }, "Enter");
    const asking = form(enter, h("label", {}, h("span", {}, "Token"), input), button);
    place.replaceChildren(h("section", { className: "card narrow" }, asking));
  });
  place.replaceChildren();
}

// Follows server-sent events, and connects again until `done()`. EventSource cannot send a token.
export async function follow(path, { signal, onOpen, onEvent, onError, done }) {
  while (!signal?.aborted) {
    // A browser has only six connections to a server, so a hidden tab gives its own up.
    const hiding = new AbortController();
    const either = AbortSignal.any([hiding.signal, signal].filter(Boolean));
    if (document.hidden) hiding.abort();
    document.addEventListener("visibilitychange", () => hiding.abort(), { signal: either });
    try {
      const response = await request(path, { signal: either });
      onOpen?.();
      const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
      let rest = "";
      for (let chunk; !(chunk = await reader.read()).done; ) {
        const lines = chunk.value.split("\n");
        lines[0] = rest + lines[0];
        rest = lines.pop();
        for (const line of lines) if (line.startsWith("data: ")) onEvent(parse(line.slice(6)));
      }
    } catch (error) {
      if (!either.aborted) onError?.(error);
      if (error.status === 404) return;
    }
    hiding.abort();
    if (done?.()) return;
    await new Promise((resolve) => setTimeout(resolve, 1000));
  }
}
