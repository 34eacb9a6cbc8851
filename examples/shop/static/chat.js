// A small AG-UI client. The server has the conversation, so the page keeps only what it has yet to send.
const [list, status, fault, form] = ["messages", "status", "fault", "say"].map((id) => document.getElementById(id));
let messages = [];
let outbox = [];
let listening = new AbortController();

function show() {
  const said = messages.filter((message) => message.role !== "tool" && message.content);
  const unsent = outbox.map(({ content }) => ({ role: "user unsent", content: content[0].text }));
  list.replaceChildren(...[...said, ...unsent].map(({ role, content, metadata }) => {
    const lines = [content, ...(metadata?.attachments ?? []).map(({ name }) => `[${name}]`)];
    return Object.assign(document.createElement("li"), { className: role, textContent: lines.join("\n") });
  }));
}

async function* eventsOf(response) {
  let rest = "";
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let read; !(read = await reader.read()).done; ) {
    const lines = (rest + read.value).split("\n");
    rest = lines.pop();
    for (const line of lines) if (line.startsWith("data: ")) yield JSON.parse(line.slice(6));
  }
}

// Sends the oldest unsent message, if any. Returns the stream's last event, or nothing if another message is to go
// first. Throws if the connection is lost.
async function exchange(wait, signal) {
  const sent = outbox.slice(0, 1); // The server reads one message from each request.
  const body = { threadId: "support", runId: crypto.randomUUID(), messages: sent, forwardedProps: { wait } };
  const headers = { "Content-Type": "application/json" };
  const response = await fetch("/chat", { method: "POST", headers, body: JSON.stringify(body), signal });
  if (response.status >= 500 || response.status === 429) throw new Error("the server is away or busy");
  const refusal = response.ok ? null : (await response.json()).detail;
  outbox = outbox.filter((message) => !sent.includes(message));
  if (refusal) {
    fault.append(...sent.map(({ content }) => `“${content[0].text}” was not sent: ${refusal}\n`));
    show();
    return sent.length ? null : { type: "RUN_ERROR", message: refusal };
  }
  if (outbox.length) return response.body.cancel();
  status.textContent = wait ? "Our staff are looking at your refund." : "";
  for await (const event of eventsOf(response)) {
    if (event.type === "RUN_FINISHED" || event.type === "RUN_ERROR") return event;
    if (event.type === "MESSAGES_SNAPSHOT") messages = event.messages;
    if (event.type === "TEXT_MESSAGE_START") messages.push({ ...event, id: event.messageId, content: "" });
    if (event.type === "TEXT_MESSAGE_CONTENT") messages.find(({ id }) => id === event.messageId).content += event.delta;
    show();
  }
  throw new Error("the stream ended early");
}

// Empties the outbox, and listens until nothing waits. Sending a message again is safe.
async function talk() {
  listening.abort();
  const { signal } = (listening = new AbortController());
  for (let wait = false; !signal.aborted; ) {
    try {
      const end = await exchange(wait, signal);
      if (!end) continue;
      status.textContent = end.type === "RUN_ERROR" ? end.message : "";
      if (end.outcome?.type !== "interrupt") return;
      wait = true;
    } catch {
      if (signal.aborted) return;
      status.textContent = "Reconnecting…";
      await new Promise((resolve) => setTimeout(resolve, 1000));
    }
  }
}

async function partOf(photo) {
  const reader = new FileReader();
  reader.readAsDataURL(photo);
  await new Promise((resolve) => (reader.onload = resolve));
  const source = { type: "data", value: reader.result.split(",")[1], mimeType: photo.type };
  return { type: "image", source, metadata: { filename: photo.name } };
}

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  const [text, photos] = [form.elements.text.value, [...form.elements.photo.files]];
  form.reset();
  fault.replaceChildren();
  const content = [{ type: "text", text }, ...(await Promise.all(photos.map(partOf)))];
  outbox.push({ id: crypto.randomUUID(), role: "user", content });
  show();
  talk();
});

addEventListener("beforeunload", (event) => outbox.length && event.preventDefault());
talk();
