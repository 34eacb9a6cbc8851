// A running plan's page follows it, and loads afresh once it has come to rest.
import { ask } from "./fragments.js";

const POLL_MS = 1000;

async function look() {
  const { content } = await ask(location.href);
  if (!content.getElementById("progress")) return location.reload();
  // The Stop button stays in place, so that no click on it is lost.
  for (const part of content.querySelectorAll("[data-live]")) {
    const shown = document.getElementById(part.id);
    if (!shown.isEqualNode(part)) shown.replaceChildren(...part.childNodes);
  }
  setTimeout(follow, POLL_MS);
}

function follow() {
  look().catch(() => setTimeout(follow, POLL_MS)); // The server may be restarting.
}

setTimeout(follow, POLL_MS);
