// One task: its graph, requests, values, steps and calls, kept up to date by its events.
import { follow, get, post } from "./api.js";
import { badge, duration, form, h, isEmpty, moment, statusOf, throttled, values } from "./dom.js";
import { requestCard } from "./requests.js";

const MOST_ROWS = 200;

const card = (title, body) => h("section", { className: "card" }, h("h2", {}, title), body);

// Leaves alone the elements whose item is the same, so that typing and open rows are kept.
function keyed(parent, items, key, make) {
  const old = new Map([...parent.children].map((element) => [element.key, element]));
  const wanted = items.map((i) => old.get(key(i)) ?? Object.assign(make(i), { key: key(i) }));
  for (const element of old.values()) if (!wanted.includes(element)) element.remove();
  wanted.forEach((element, index) => {
    if (parent.children[index] !== element) parent.insertBefore(element, parent.children[index]);
  });
}

function spent({ input_tokens, output_tokens, cost }) {
  const tokens = input_tokens + output_tokens;
  return [tokens && `${tokens.toLocaleString()} tokens`, cost && `cost ${+cost.toPrecision(3)}`];
}

const notes = (...parts) => h("small", {}, parts.flat().filter(Boolean).join(" · "));

function row(record, title, note, parts) {
  const name = h("b", {}, title);
  const summary = h("summary", {}, name, notes(note, duration(record)), badge(record.status));
  const shown = Object.entries(parts).filter(([, value]) => !isEmpty(value));
  const body = () => shown.flatMap(([label, value]) => [h("h3", {}, label), values(value)]);
  const ontoggle = () => details.append(h("div", {}, shown.length ? body() : values(null)));
  const details = h("details", { className: "record" }, summary);
  details.addEventListener("toggle", ontoggle, { once: true });
  return details;
}

function stepRow(step) {
  const title = step.node + step.items.map((index) => `[${index}]`).join("");
  const parts = { Inputs: step.inputs, Outputs: step.outputs, Error: step.error };
  return row(step, title, [step.branch && `→ ${step.branch}`], parts);
}

function callRow(call) {
  const parts = { Arguments: call.args, Result: call.result, Error: call.error };
  return row(call, call.tool, [`in ${call.node}`, ...spent(call)], parts);
}

async function drawGraph(path, place) {
  const { pictures, style, ids } = await get(`${path}/drawing`);
  const sheet = new CSSStyleSheet();
  sheet.replaceSync(style);
  document.adoptedStyleSheets = [sheet];
  for (const { title, svg } of pictures) {
    const picture = new DOMParser().parseFromString(svg, "image/svg+xml").documentElement;
    place.append(h("figure", {}, title && h("figcaption", {}, title), picture));
  }
  for (const node of place.querySelectorAll(".node")) {
    const name = node.dataset.node;
    node.dataset.id = Object.hasOwn(ids, name) ? ids[name] : name;
  }
}

export function showTask(place, id, signal) {
  const path = `tasks/${encodeURIComponent(id)}`;
  const [head, requests, outcome, inputs, steps, calls] = [1, 2, 3, 4, 5, 6].map(() => h("div"));
  const [live, chosenNote] = [h("pre", { className: "card", hidden: true }), h("small")];
  const graph = h("section", { className: "card graph", onclick: choose });
  const callsCard = card("Calls", calls);
  let task, executions, callsById, chosen;

  function choose(event) {
    const node = event.target.closest(".node:not(.terminal)")?.dataset.id;
    chosen = node === chosen ? undefined : node;
    if (task) draw();
  }

  function heading() {
    const again = task.ended && task.status !== "succeeded" && task.error?.kind !== "denied";
    const resume = () => post(`${path}/resume`).then(listen);
    return h(
      "div",
      { className: "title" },
      h("h1", {}, task.flow),
      badge(statusOf(task)),
      notes(task.id, task.target, moment(task.created), duration(task), spent(task.usage)),
      !task.ended && form(() => post(`${path}/cancel`), h("button", {}, "Cancel")),
      again && form(resume, h("button", {}, "Try again")),
    );
  }

  function outcomeCard() {
    const { error, outputs, status } = task;
    const message = error && [error.node, error.message].filter(Boolean).join(": ");
    return h(
      "div",
      { id: "outcome" },
      error && h("p", { className: "error" }, message),
      (status === "succeeded" || ((task.paused || task.ended) && !isEmpty(outputs))) &&
        card(status === "succeeded" ? "Result" : "So far", values(outputs)),
    );
  }

  function list(parent, records, make) {
    const all = [...records.values()].filter(({ node }) => !chosen || node.split("/")[0] === chosen);
    const key = (record) => `${record.id} ${record.status} ${record.started} ${spent(record)}`;
    keyed(parent, all.slice(-MOST_ROWS), key, make);
    return all.length;
  }

  function draw() {
    const version = () => [statusOf(task), task.ended, task.changed].join();
    keyed(head, [task], version, heading);
    keyed(outcome, [task], version, outcomeCard);
    keyed(inputs, [task.inputs], () => id, values);
    const pending = task.pending.slice(0, MOST_ROWS);
    keyed(requests, pending, (request) => request.id, (request) => requestCard(path, request));
    const count = list(steps, executions, stepRow);
    const cut = count > MOST_ROWS && `the last ${MOST_ROWS} of ${count}`;
    chosenNote.textContent = [chosen && `only ${chosen}`, cut].filter(Boolean).join(", ");
    callsCard.hidden = !list(calls, callsById, callRow);
    const statuses = new Map([...executions.values()].map(({ node, status }) => [node, status]));
    for (const request of task.pending) statuses.set(request.path.split(/[[/]/)[0], "paused");
    for (const node of graph.querySelectorAll(".node")) {
      node.dataset.status = statuses.get(node.dataset.id) ?? "";
      node.classList.toggle("chosen", node.dataset.id === chosen);
    }
  }

  const redraw = throttled(draw);

  function onEvent({ type, time, data }) {
    const byId = (records) => new Map(records.map((record) => [record.id, record]));
    if (type === "REPORT") {
      [task, executions, callsById] = [data, byId(data.executions), byId(data.calls)];
      return draw();
    }
    if (type.startsWith("TASK_")) Object.assign(task, data, { changed: time });
    else if (type.startsWith("NODE_")) executions.set(data.id, data);
    else if (type.startsWith("CALL_")) callsById.set(data.id, data);
    else {
      const text = typeof data === "string" ? data : JSON.stringify(data);
      live.textContent = (live.textContent + text + (type === "TOKEN" ? "" : "\n")).slice(-2000);
    }
    if (type.startsWith("TASK_")) live.textContent = "";
    live.hidden = !live.textContent;
    redraw();
  }

  function onError(error) {
    if (error.status === 404) place.replaceChildren(h("p", { className: "error" }, error.message));
  }

  function listen() {
    follow(`${path}/events`, { signal, onEvent, onError, done: () => task?.ended });
  }

  const stepsCard = card(["Steps", chosenNote], steps);
  const details = h("div", {}, requests, live, outcome, card("Inputs", inputs), stepsCard, callsCard);
  place.replaceChildren(head, h("div", { className: "columns" }, graph, details));
  listen();
  drawGraph(path, graph).then(
    () => task && draw(),
    (error) => graph.append(h("p", { className: "quiet" }, error.message)),
  );
}
