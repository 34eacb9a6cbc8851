// A session's turns: more are fetched as one scrolls, and the last is fetched again as it runs.
import { ask, notify, url } from "./fragments.js";

const NEAR_THE_END_PX = 80;
const PAUSE_MS = 100;
const FROM_OTHERS = ["run.queued", "run.cancel_requested", "pending.decided"]; // They end no reply.

export class Transcript extends EventTarget {
  #work = Promise.resolve();
  #source;
  #refreshing = false;
  #written = "";
  #recorded = 0; // How much of what was written is in an event by now.

  constructor(element) {
    super();
    this.element = element;
    this.id = element.dataset.id;
    this.at = Number(element.dataset.at) || null;
    const options = { root: element, rootMargin: "400px" };
    this.watcher = new IntersectionObserver((entries) => {
      for (const entry of entries) if (entry.isIntersecting) this.#extend(entry.target);
    }, options);
    element.addEventListener("sent", () => this.refresh());
    // A browser has few connections to a server, and hidden tabs must not hold them all.
    document.addEventListener("visibilitychange", () => this.#follow());
    this.#changed();
    this.#follow();
  }

  get #end() {
    return this.element.querySelector(".end");
  }

  scrollToEnd() {
    this.element.scrollTop = this.element.scrollHeight;
  }

  /** Show the session as of an event, or with null as it is now. Only the last wish counts. */
  showAt(at) {
    this.at = at;
    this.#source?.close();
    return this.#inTurn(async () => {
      const content = at === this.at && (await this.#fetch({}));
      if (!content) return;
      this.element.replaceChildren(content);
      this.scrollToEnd();
      this.#changed();
      this.#follow();
    });
  }

  refresh() {
    if (this.#refreshing) return;
    this.#refreshing = true;
    this.#inTurn(async () => {
      this.#refreshing = false;
      if (this.#end && !this.at) await this.#replaceLastTurn();
      await new Promise((resolve) => setTimeout(resolve, PAUSE_MS));
    });
  }

  async #replaceLastTurn() {
    const first = Number(this.#end.dataset.first);
    const recorded = this.#recorded;
    const content = await this.#fetch({ first });
    if (!content) return;
    this.#keepingTheEnd(() => {
      const focused = document.activeElement;
      for (const card of content.querySelectorAll(".request")) {
        card.replaceWith(document.getElementById(card.id) ?? card); // With what was typed in it.
      }
      for (const child of [...this.element.children]) {
        if (Number(child.dataset.first) >= first) child.remove();
      }
      this.element.append(content);
      const again = this.element.querySelector(`.step[data-step="${Number(focused.dataset.step)}"]`);
      (focused.isConnected ? focused : again)?.focus({ preventScroll: true });
      this.#written = this.#written.slice(recorded);
      this.#recorded = Math.max(this.#recorded - recorded, 0);
      this.#changed();
    });
  }

  #extend(link) {
    this.watcher.unobserve(link);
    this.#inTurn(async () => {
      const { first, last } = link.dataset;
      const content = link.isConnected && (await this.#fetch({ first, last }));
      if (!content) return;
      const below = this.element.scrollHeight - this.element.scrollTop;
      link.replaceWith(content);
      if (last) this.element.scrollTop = this.element.scrollHeight - below;
      this.#changed();
      if (first) this.#follow();
    });
  }

  #follow() {
    this.#source?.close();
    if (this.at || !this.#end || document.hidden) return;
    [this.#written, this.#recorded] = ["", 0]; // The server begins with the text so far.
    const query = { id: this.id, after: this.#end.dataset.seq };
    this.#source = new EventSource(url("/ui/session/live", query));
    this.#source.addEventListener("event", ({ data }) => {
      if (!FROM_OTHERS.includes(JSON.parse(data).type)) this.#recorded = this.#written.length;
      this.refresh();
    });
    this.#source.addEventListener("text", ({ data }) => {
      this.#written += JSON.parse(data).text;
      this.#keepingTheEnd(() => this.#showWritten());
    });
    this.#source.addEventListener("open", () => this.element.classList.remove("cut-off"));
    this.#source.addEventListener("error", () => {
      [this.#written, this.#recorded] = ["", 0];
      this.element.classList.add("cut-off");
      if (this.#source.readyState === EventSource.CLOSED) this.refresh(); // It will say why.
    });
  }

  #showWritten() {
    const bubble = this.element.querySelector(".written");
    if (!bubble) return;
    bubble.hidden = !(this.#written && this.element.querySelector(".working"));
    bubble.firstElementChild.textContent = this.#written;
  }

  #keepingTheEnd(change) {
    const { scrollHeight, scrollTop, clientHeight } = this.element;
    change();
    const wasAtEnd = scrollHeight - scrollTop - clientHeight < NEAR_THE_END_PX;
    this.element.scrollTop = wasAtEnd ? this.element.scrollHeight : scrollTop;
  }

  async #fetch(part) {
    const query = { id: this.id, view: this.element.dataset.view, at: this.at, ...part };
    try {
      const { content } = await ask(url("/ui/session/transcript", query));
      for (const elsewhere of content.querySelectorAll("[data-swap]")) {
        document.getElementById(elsewhere.id).replaceWith(elsewhere);
      }
      return content;
    } catch (error) {
      if (error.cause !== 404) notify(error.message);
      else if (document.getElementById("erasure")) this.element.replaceChildren();
      else location.reload(); // Someone else has erased it, and it must not stay on screen.
    }
  }

  #inTurn(job) {
    return (this.#work = this.#work.then(job).catch(reportError));
  }

  #changed() {
    this.element.querySelectorAll(".more").forEach((link) => this.watcher.observe(link));
    this.#showWritten();
    this.dispatchEvent(new Event("change"));
  }
}
