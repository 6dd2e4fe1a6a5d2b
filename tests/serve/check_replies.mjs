// Reads [name, reply] pairs, and prints those that FlowGram's own schemas refuse or change.
import { readFileSync } from "node:fs";
import { isDeepStrictEqual } from "node:util";
import { FlowGramAPIs } from "@flowgram.ai/runtime-interface";

const faults = JSON.parse(readFileSync(0)).flatMap(([name, reply]) => {
  const { error, data } = FlowGramAPIs[name].schema.output.safeParse(reply);
  if (error) return [[name, error.issues]];
  return name === "ServerInfo" || isDeepStrictEqual(data, reply) ? [] : [[name, "unknown fields"]];
});
console.log(JSON.stringify(faults));
