// The session page: choosing a step, and going back in time. Both are kept in the address.
import { load, url } from "./fragments.js";
import { Transcript } from "./transcript.js";

const panel = document.getElementById("panel");
const detail = document.getElementById("detail");

detail.addEventListener("filled", () => {
  panel.classList.add("open");
  panel.scrollTop = 0;
  detail.focus({ preventScroll: true });
});
panel.querySelector(".close").addEventListener("click", () => panel.classList.remove("open"));
document.addEventListener("keydown", ({ key }) => key === "Escape" && panel.classList.remove("open"));

const element = document.getElementById("transcript");
if (element) start(new Transcript(element), document.getElementById("scrubber"));

function start(transcript, scrubber) {
  const slider = scrubber.elements.at;
  let chosen = Number(element.dataset.chosen) || null;
  let latest;

  const row = () => element.querySelector(`.step[data-seqs~="${chosen}"]`);

  function mark() {
    element.querySelector("[aria-current]")?.removeAttribute("aria-current");
    row()?.setAttribute("aria-current", "true");
  }

  function describe() {
    const [value, last] = [slider.value, slider.max].map((n) => Number(n).toLocaleString("en"));
    scrubber.querySelector("output").value = slider.ariaValueText = `Event ${value} of ${last}`;
    scrubber.classList.toggle("past", value !== last);
  }

  async function choose(seq, { open = true } = {}) {
    chosen = seq;
    mark();
    const query = new URLSearchParams(location.search);
    for (const [name, value] of Object.entries({ at: transcript.at, step: seq })) {
      value ? query.set(name, value) : query.delete(name);
    }
    history.replaceState(null, "", query.size ? `?${query}` : location.pathname);
    const mine = (latest = load(url("/ui/session/panel", { id: transcript.id, at: transcript.at, step: seq })));
    const content = await mine;
    if (!content || mine !== latest) return;
    detail.replaceChildren(content);
    panel.scrollTop = 0;
    if (open) panel.classList.add("open");
  }

  function scrub() {
    describe();
    return transcript.showAt(slider.value === slider.max ? null : Number(slider.value));
  }

  function moveTo(seq) {
    slider.value = seq;
    scrub();
    choose(Number(slider.value), { open: false });
  }

  transcript.addEventListener("change", () => {
    const wasOpen = element.querySelector("[aria-current]") === null && row();
    const { events } = document.getElementById("summary").dataset;
    if (events !== slider.max && detail.querySelector("#overview")) choose(null, { open: false });
    slider.max = events;
    if (!transcript.at) slider.value = slider.max;
    describe();
    mark();
    // A step that was chosen while it ran has more to show once it has ended.
    if (wasOpen && detail.querySelector(".step-title.open") && !row().matches(".open")) {
      choose(chosen, { open: false });
    }
  });

  slider.addEventListener("input", scrub);
  slider.addEventListener("change", () => choose(Number(slider.value), { open: false }));

  document.addEventListener("click", async (event) => {
    const target = event.target.closest("[data-step], [data-move], [data-now], [data-overview], #fork-here");
    if (!target || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    const { step, move } = target.dataset;
    if (move) return moveTo(Number(slider.value) + Number(move));
    if ("now" in target.dataset) return moveTo(slider.max);
    if (target.id !== "fork-here") return choose(Number(step) || null);
    if (!document.getElementById("fork")) await choose(chosen ?? Number(slider.value));
    panel.classList.add("open");
    const fork = document.getElementById("fork");
    fork.open = true;
    fork.querySelector("select").focus();
  });

  document.addEventListener("keydown", (event) => {
    const by = { j: 1, k: -1 }[event.key];
    if (!by || event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.target.matches("textarea, select, input:not([type=range])")) return;
    const rows = [...element.querySelectorAll(".step")];
    const next = row() ? rows[rows.indexOf(row()) + by] : rows.at(by > 0 ? 0 : -1);
    next?.focus();
    next?.click();
  });

  mark();
  describe();
  if (slider.value !== slider.defaultValue) moveTo(slider.value); // It was moved before this ran.
  else if (row()) row().scrollIntoView({ block: "center" });
  else if (transcript.at || element.querySelector(".more, .standing")) transcript.scrollToEnd();
}
