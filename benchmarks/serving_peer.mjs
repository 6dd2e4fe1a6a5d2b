// @flowgram.ai/runtime-js behind the least HTTP that its protocol needs. It keeps tasks in memory.
import { TaskReportAPI, TaskResultAPI, TaskRunAPI } from "@flowgram.ai/runtime-js";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";

const server = createServer(async (request, response) => {
  const { pathname, searchParams } = new URL(request.url, "http://localhost");
  const read = pathname.endsWith("report") ? TaskReportAPI : TaskResultAPI;
  const reply = pathname.endsWith("run")
    ? await TaskRunAPI(await json(request))
    : await read({ taskID: searchParams.get("taskID") });
  response.end(JSON.stringify(reply));
});
server.keepAliveTimeout = 0;
server.listen(0, "127.0.0.1", () =>
  console.error(`Serving on http://127.0.0.1:${server.address().port}`),
);
