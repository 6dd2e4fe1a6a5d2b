// The form for one thing that a paused task waits for.
import { post } from "./api.js";
import { form, h, isEmpty, values } from "./dom.js";
import { ANY_JSON, field } from "./fields.js";

function question(request, send) {
  const schema = request.schema ?? ANY_JSON;
  const answer = field("Answer", schema, { required: true });
  const button = h("button", { className: "primary" }, "Send");
  return form(() => send({ value: answer.read() }), answer.element, button);
}

function approval(send) {
  const edit = field("Changes", ANY_JSON, { hint: '{"name": "new value"}' });
  const reason = field("Reason for denying", { type: "string" });
  const decide = (choice) =>
    send(
      choice === "approve"
        ? { approve: true, edit: edit.read() }
        : { approve: false, reason: reason.read() },
    );
  return form(
    decide,
    h("details", {}, h("summary", {}, "Changes or a reason"), edit.element, reason.element),
    h("button", { className: "primary", value: "approve" }, "Approve"),
    h("button", { className: "danger", value: "deny" }, "Deny"),
  );
}

export function requestCard(path, request) {
  const send = (reply) => post(`${path}/resume`, { answers: { [request.id]: reply } });
  const asks = request.kind === "input";
  const title = request.kind === "tool" ? `Call ${request.tool}?` : `Run ${request.node}?`;
  return h(
    "section",
    { className: "card request" },
    h("h2", {}, asks ? request.question : title, h("small", {}, request.path)),
    !isEmpty(request.payload) && values(request.payload),
    asks ? question(request, send) : approval(send),
  );
}
