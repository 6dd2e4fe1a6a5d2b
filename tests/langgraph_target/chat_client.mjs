// A chat as a web page holds it. `StreamOrchestrator` is what `useStream` is built on.
import { Client } from "@langchain/langgraph-sdk";
import { StreamOrchestrator } from "@langchain/langgraph-sdk/ui";

const [apiUrl, assistantId] = process.argv.slice(2);
const client = new Client({ apiUrl, apiKey: "none" });
const chat = new StreamOrchestrator(
  { assistantId, throttle: false, fetchStateHistory: true, onError: (error) => fail(error) },
  { getClient: () => client, getAssistantId: () => assistantId, getMessagesKey: () => "messages" },
);
chat.trackStreamMode("messages-tuple", "values");

function fail(error) {
  console.error(error);
  process.exit(1);
}

// Each different list of messages that the page would show, with ids by their first appearance.
const screens = [];
const ids = [];
chat.subscribe(() => {
  const screen = chat.messages.map(({ id, type, content, tool_calls }) => {
    if (!ids.includes(id)) ids.push(id);
    return [ids.indexOf(id), type, content, (tool_calls ?? []).map((c) => [c.name, c.args])];
  });
  if (JSON.stringify(screen) !== JSON.stringify(screens.at(-1))) screens.push(screen);
});

const say = (content) => chat.submit({ messages: [{ type: "human", content }] });
await say("hello there");
await say("refund me");
const asked = chat.interrupt.value.action_requests.map(({ name, args }) => [name, args]);
await chat.submit(null, { command: { resume: { decisions: [{ type: "approve" }] } } });
const results = chat.toolCalls.map(({ call, result }) => [call.name, result?.content]);
console.log(JSON.stringify({ screens, asked, results }));
process.exit(0);
