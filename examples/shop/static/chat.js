// A small AG-UI client. The server has the conversation, so the page keeps nothing.
const [list, status, form] = ["messages", "status", "say"].map((id) => document.getElementById(id));
let messages = [];
let listening = new AbortController();

function show() {
  const said = messages.filter((message) => message.role !== "tool" && message.content);
  list.replaceChildren(...said.map(({ role, content, metadata }) => {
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

// Returns the stream's last event, and throws if the connection is lost before it.
async function exchange(sent, wait, signal) {
  const body = { threadId: "support", runId: crypto.randomUUID(), messages: sent, forwardedProps: { wait } };
  const headers = { "Content-Type": "application/json" };
  const response = await fetch("/chat", { method: "POST", headers, body: JSON.stringify(body), signal });
  if (response.status >= 500) throw new Error("the server is away");
  if (!response.ok) return { type: "RUN_ERROR", message: (await response.json()).detail };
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

// Sends the messages, if any, and listens until nothing waits. Sending one again is safe.
async function talk(sent) {
  listening.abort();
  const { signal } = (listening = new AbortController());
  for (let wait = false; !signal.aborted; ) {
    try {
      const end = await exchange(sent, wait, signal);
      status.textContent = end.type === "RUN_ERROR" ? end.message : "";
      if (end.outcome?.type !== "interrupt") return;
      [sent, wait] = [[], true];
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
  const content = [{ type: "text", text }, ...(await Promise.all(photos.map(partOf)))];
  talk([{ id: crypto.randomUUID(), role: "user", content }]);
});

talk([]);
