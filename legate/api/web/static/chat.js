import { Transcript } from "./transcript.js";

const element = document.getElementById("transcript");
const transcript = element && new Transcript(element);
transcript?.scrollToEnd();

const composer = document.querySelector("form#composer");
composer?.elements.input.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  composer.requestSubmit();
});

let sending;
composer?.addEventListener("submit", () => (sending = composer.ariaBusy ? sending : composer.elements.input.value));
composer?.addEventListener("sent", () => {
  const { input } = composer.elements;
  input.value = input.value.replace(sending, ""); // What was typed meanwhile stays.
  transcript.scrollToEnd();
  transcript.refresh();
});

const switcher = document.querySelector(".switcher");
switcher?.querySelector("select").addEventListener("change", ({ target }) => target.form.requestSubmit());
if (matchMedia("(max-width: 760px)").matches) switcher?.querySelector("details")?.removeAttribute("open");
