// The form that starts a served flow, or a pasted canvas.
import { get, post } from "./api.js";
import { form, h } from "./dom.js";
import { ANY_JSON, field, fieldsOf } from "./fields.js";

function forFlow({ name, input }) {
  const { elements, read } = fieldsOf(input);
  return { name, elements, start: async () => (await post(`flows/${name}/run`, read())).id };
}

function forCanvas() {
  const hint = "Paste the JSON that FlowGram's editor exports";
  const canvas = field("Canvas", { type: "string" }, { required: true, hint });
  const inputs = field("Inputs", ANY_JSON, { hint: "{}" });
  const submission = () => ({ schema: canvas.read(), inputs: inputs.read() });
  return {
    name: "A FlowGram canvas…",
    elements: [canvas.element, inputs.element],
    start: async () => (await post("api/task/run", submission())).taskID,
  };
}

export async function showStart(place, signal) {
  const choices = [...(await get("flows")).map(forFlow), forCanvas()];
  if (signal.aborted) return;
  const fields = h("div");
  const chosen = () => choices[select.selectedIndex];
  const onchange = () => fields.replaceChildren(h("div", {}, chosen().elements));
  const options = choices.map(({ name }) => h("option", {}, name));
  const select = h("select", { onchange, ariaLabel: "Flow" }, options);
  onchange();
  const starting = form(
    async () => (location.hash = await chosen().start()),
    h("label", {}, h("span", {}, "Flow"), select),
    fields,
    h("button", { className: "primary" }, "Start"),
  );
  const card = h("section", { className: "card narrow" }, starting);
  place.replaceChildren(h("h1", {}, "New run"), card);
}
