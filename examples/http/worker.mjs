// A worker for Node 18 or later, with no packages. It writes each task's body in capitals, and stops when no task is
// ready. It needs FELIX_RUN, and an agent's token in FELIX_TOKEN. FELIX_GATEWAY names another gateway.

const { FELIX_GATEWAY = "http://127.0.0.1:4621", FELIX_RUN, FELIX_TOKEN } = process.env;

async function call(method, fields = {}) {
  const response = await fetch(`${FELIX_GATEWAY}/api/v1/runs/${FELIX_RUN}/${method}`, {
    method: "POST",
    headers: { Authorization: `Bearer ${FELIX_TOKEN}`, "Content-Type": "application/json" },
    body: JSON.stringify(fields),
  });
  const answer = await response.json();
  if (!response.ok) throw new Error(`${answer.error.code}: ${answer.error.message}`);
  return answer;
}

async function work(claim) {
  return claim.body.toUpperCase();
}

// With heartbeats, this worker's task goes to another within seconds of its death.
const { ttl_ms } = await call("heartbeat");
const beating = setInterval(() => call("heartbeat").catch(console.error), ttl_ms / 3);
try {
  for (;;) {
    const claim = await call("task_claim", { wait_s: 1 });
    if (claim === null) break;
    const held = { task: claim.task, fence: claim.fence };
    await work(claim).then(
      (result) => call("task_complete", { ...held, result }),
      (error) => call("task_fail", { ...held, reason: String(error) }),
    );
  }
} finally {
  clearInterval(beating);
  await call("leave");
}
