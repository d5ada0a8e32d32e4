// A decorator hook: a Deployment with two replicas or more gets a PodDisruptionBudget.
//
// Usage: node budget.mjs [PORT]

import { createServer } from "node:http";
import { json } from "node:stream/consumers";

function sync({ metadata, spec }) {
  // With one replica, a budget protects nothing.
  if (spec.replicas < 2) {
    return { attachments: [], annotations: { "example.com/budget": null } };
  }
  const budget = {
    apiVersion: "policy/v1",
    kind: "PodDisruptionBudget",
    metadata: { name: metadata.name },
    spec: { maxUnavailable: 1, selector: spec.selector },
  };
  return { attachments: [budget], annotations: { "example.com/budget": metadata.name } };
}

const server = createServer(async (request, response) => {
  try {
    const { object } = await json(request);
    console.log(`${object.metadata.name}: ${request.headers["doorbell-causes"]}`);
    const answer = JSON.stringify(sync(object));
    response.writeHead(200, { "Content-Type": "application/json" }).end(answer);
  } catch (error) {
    response.writeHead(500).end(String(error));
  }
});

server.listen(Number(process.argv[2] ?? 9001), "127.0.0.1", () => {
  console.log(`listening on port ${server.address().port}`);
});
