// A conversation through the reference client. It prints the messages that the client ends with.
const assert = require("node:assert");
const { HttpAgent } = require("@ag-ui/client");

const [base, token, staff] = process.argv.slice(2);
const bearer = (token) => ({ Authorization: `Bearer ${token}` });
const open = () =>
  new HttpAgent({ url: new URL("/agui/clerk", base).href, threadId: "1", headers: bearer(token) });
const said = (agent) => agent.messages.map((m) => m.content || m.toolCalls[0].function.name);

async function main() {
  const agent = open();
  const resume = (more) =>
    agent.pendingInterrupts.map(({ id }) => ({ interruptId: id, status: "resolved", ...more }));

  agent.addMessage({ id: "a", role: "user", content: "Refund me" });
  await agent.runAgent();
  assert.deepEqual(agent.state, { order: 7 });
  assert.equal(agent.pendingInterrupts[0].message, "How much?");

  await agent.runAgent({ resume: resume({ payload: "5" }) });
  const [approval] = agent.pendingInterrupts;
  assert.equal(approval.reason, "approval");

  agent.addMessage({ id: "b", role: "user", content: "Any news?" });
  await agent.runAgent({ resume: resume() });
  assert.deepEqual(agent.pendingInterrupts, [approval]);

  const approve = new URL(`/api/v1/pending/${approval.id}/approve`, base);
  const { result } = await agent.runAgent(
    { resume: resume(), forwardedProps: { wait: true } },
    { onRunStartedEvent: () => void fetch(approve, { method: "POST", headers: bearer(staff) }) },
  );
  assert.equal(result, "Refunded.");

  const reopened = open();
  await reopened.runAgent();
  assert.deepEqual(reopened.messages, agent.messages);
  console.log(JSON.stringify(said(agent)));
}

main();
