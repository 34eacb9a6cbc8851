// New requests appear at the end. One that has been decided keeps its place, so that no other
// request's button can move under the pointer.
import { ask } from "./fragments.js";

const POLL_MS = 3000;
const main = document.getElementById("content");

async function look() {
  const { content } = await ask(location.href);
  document.getElementById("waiting").replaceWith(content.getElementById("waiting"));
  for (const card of main.querySelectorAll(".request")) card.inert = !content.getElementById(card.id);
  for (const card of content.querySelectorAll(".request")) {
    if (document.getElementById(card.id)) continue;
    main.querySelector(".empty")?.remove();
    main.insertBefore(card, main.querySelector(".pager"));
  }
}

main.addEventListener("sent", ({ target }) => {
  target.closest(".request").inert = true;
  look().catch(() => {});
});

setInterval(() => document.hidden || look().catch(() => {}), POLL_MS); // A decision would show the fault.
