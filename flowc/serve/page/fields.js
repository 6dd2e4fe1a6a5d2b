// Form fields from JSON schemas.
import { parse } from "./api.js";
import { h } from "./dom.js";

export const ANY_JSON = {};

function resolved(schema, root) {
  const options = schema.anyOf?.filter((option) => option.type !== "null");
  if (options?.length === 1) return { ...schema, ...resolved(options[0], root) };
  return schema.$ref ? { ...root.$defs?.[schema.$ref.split("/").pop()], ...schema } : schema;
}

function control(schema, name) {
  const choices = schema.enum ?? (schema.type === "boolean" && [true, false]);
  if (choices) {
    const options = ["", ...choices].map((choice) => h("option", {}, String(choice)));
    const select = h("select", {}, options);
    return [select, () => choices[select.selectedIndex - 1]];
  }
  if (schema.type === "string") {
    const secret = schema.format === "password";
    const input = secret ? h("input", { type: "password" }) : h("textarea", { rows: 1 });
    return [input, () => input.value];
  }
  const numeric = schema.type === "integer" || schema.type === "number";
  const input = numeric
    ? h("input", { inputMode: "decimal" })
    : h("textarea", { rows: 1, className: "code", spellcheck: false });
  function read() {
    try {
      return parse(input.value);
    } catch (error) {
      throw new Error(`${name} must be ${numeric ? "a number" : `JSON: ${error.message}`}.`);
    }
  }
  return [input, read];
}

// `read()` gives undefined for a field that is left empty.
export function field(name, given, { required = false, root = given, hint } = {}) {
  const schema = resolved(given, root);
  const [input, read] = control(schema, name);
  const usual = schema.default;
  input.required = required;
  input.placeholder = hint ?? (usual ? (usual.trim?.() ?? JSON.stringify(usual)) : "");
  const kind = input.className === "code" ? "JSON" : "";
  const note = [kind, required ? "" : "optional", schema.description].filter(Boolean).join(", ");
  input.ariaLabel = name;
  return {
    element: h("label", {}, h("span", {}, name, h("small", {}, note)), input),
    read: () => (input.value === "" ? undefined : read()),
  };
}

export function fieldsOf(schema) {
  if (!schema.properties) {
    const whole = field("Input", ANY_JSON);
    return { elements: [whole.element], read: whole.read };
  }
  const fields = Object.entries(schema.properties).map(([name, property]) => {
    const required = schema.required?.includes(name) ?? false;
    return { name, required, ...field(name, property, { required, root: schema }) };
  });
  const of = (required) => fields.filter((f) => f.required === required).map((f) => f.element);
  const [needed, others] = [of(true), of(false)];
  const folded = h("details", { open: !needed.length }, h("summary", {}, "Other fields"));
  return {
    elements: [...needed, others.length ? (folded.append(...others), folded) : null],
    read: () => Object.fromEntries(fields.map(({ name, read }) => [name, read()])),
  };
}
