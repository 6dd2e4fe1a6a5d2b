// The list of runs, and which view the address asks for.
import { follow, get, signIn } from "./api.js";
import { badge, h, moment, statusOf, throttled } from "./dom.js";
import { showStart } from "./start.js";
import { showTask } from "./task.js";

const PAGE = 50;
const [main, runs, filter, older, connection] = [
  "main",
  "#runs",
  "#filter",
  "#older",
  "#connection",
].map((selector) => document.querySelector(selector));
let view = new AbortController();
let shown = null;
let limit = PAGE;
let listings = 0;

function item(task) {
  const ariaCurrent = location.hash === `#${task.id}` ? "page" : null;
  const name = h("b", {}, task.flow);
  const note = h("small", {}, `${moment(task.created)} · ${task.id.slice(-6)}`);
  return h("li", {}, h("a", { href: `#${task.id}`, ariaCurrent }, name, badge(statusOf(task)), note));
}

async function list() {
  const query = new URLSearchParams({ limit, ...(filter.value && { status: filter.value }) });
  const turn = ++listings;
  const tasks = await get(`tasks?${query}`).catch(() => null);
  if (!tasks || turn !== listings) return;
  runs.replaceChildren(...tasks.map(item));
  if (!tasks.length) runs.append(h("li", { className: "quiet" }, "No runs."));
  older.hidden = tasks.length < limit || limit >= 1000;
}

function route() {
  const id = location.hash.slice(1);
  if (id === shown) return; // "New run" on the first page adds a "#", and must not empty the form
  shown = id;
  view.abort();
  view = new AbortController();
  if (id) showTask(main, id, view.signal);
  else showStart(main, view.signal).catch((error) => main.replaceChildren(error.message));
  list();
}

await signIn(main);
addEventListener("hashchange", route);
filter.onchange = list;
older.onclick = () => {
  limit += PAGE;
  list();
};
route();
follow("events", {
  onOpen() {
    connection.textContent = "";
    list();
  },
  onEvent: throttled(list),
  onError: () => (connection.textContent = "Reconnecting to the server…"),
});
