// Data only ever enters the page as text nodes and properties, never as markup.

export function h(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.flat().filter((child) => child || child === 0));
  return element;
}

export const badge = (status) => h("span", { className: `badge ${status}` }, status);

export const statusOf = (task) => (task.paused ? "paused" : task.status);

const LONGEST = 20_000;

export function json(value) {
  const indent = JSON.stringify(value).length > 48 ? 2 : 0;
  const text = typeof value === "string" ? value : JSON.stringify(value, null, indent);
  const block = h("pre", {}, text.slice(0, LONGEST));
  const more = h("button", { onclick: () => block.replaceChildren(text) }, "Show all");
  if (text.length > LONGEST) block.append("… ", more);
  return block;
}

export const isEmpty = (value) =>
  value == null || (typeof value === "object" && !Object.keys(value).length);

// An object as a list of names and values, which reads better than JSON.
export function values(value) {
  if (isEmpty(value)) return h("p", { className: "quiet" }, "None");
  if (typeof value !== "object" || Array.isArray(value)) return json(value);
  const pair = ([name, item]) => [h("dt", {}, name), h("dd", {}, json(item === "" ? '""' : item))];
  return h("dl", {}, Object.entries(value).slice(0, 1000).flatMap(pair));
}

export function duration({ started, ended }) {
  if (!started || !ended) return "";
  const seconds = ended - started;
  return seconds < 1 ? `${Math.round(seconds * 1000)} ms` : `${seconds.toFixed(1)} s`;
}

export function moment(seconds) {
  const date = new Date(seconds * 1000);
  const today = date.toDateString() === new Date().toDateString();
  return today ? date.toLocaleTimeString() : date.toLocaleString();
}

// A form that calls `act` with the value of the button that was pressed, and shows any error.
export function form(act, ...children) {
  const alert = h("p", { className: "error", role: "alert", hidden: true });
  const fields = h("fieldset", {}, ...children);
  async function onsubmit(event) {
    event.preventDefault();
    fields.disabled = alert.hidden = true;
    try {
      await act(event.submitter?.value);
    } catch (error) {
      alert.textContent = error.message;
      alert.hidden = false;
    }
    fields.disabled = false;
  }
  return h("form", { onsubmit }, fields, alert);
}

// Calls `draw` at most every tenth of a second, however often the result is called.
export function throttled(draw) {
  let timer;
  return () => {
    timer ??= setTimeout(() => {
      timer = undefined;
      draw();
    }, 100);
  };
}
