import { Transcript } from "./transcript.js";

const element = document.getElementById("transcript");
const transcript = element && new Transcript(element);
transcript?.scrollToEnd();

const composer = document.querySelector("form#composer");
if (composer) compose(composer.elements.input, `draft ${location.search}`);

function compose(input, draft) {
  let sending = "";
  input.value ||= sessionStorage.getItem(draft) ?? "";
  input.addEventListener("input", () => sessionStorage.setItem(draft, input.value));
  input.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    composer.requestSubmit();
  });
  document.getElementById("example")?.addEventListener("filled", ({ target }) => {
    input.value = [input.value.trim(), target.textContent.trim()].filter(Boolean).join("\n");
    input.focus();
  });
  const files = composer.elements.attachments;
  const checkFiles = () => {
    const large = [...files.files].find((file) => file.size > 32 * 1024 * 1024);
    files.setCustomValidity(large ? `${large.name} is larger than 32 MB.` : "");
    files.reportValidity();
    input.required = !files.files.length;
  };
  checkFiles(); // Some may have been chosen before this script ran.
  files.addEventListener("change", checkFiles);
  composer.addEventListener("submit", () => {
    if (!composer.ariaBusy) sending = input.value;
  });
  composer.addEventListener("sent", () => {
    input.value = input.value.replace(sending, ""); // What was typed meanwhile stays.
    sessionStorage.setItem(draft, input.value);
    files.value = "";
    checkFiles();
    transcript?.scrollToEnd();
    transcript?.refresh();
  });
}

const switcher = document.querySelector(".switcher");
switcher?.querySelector("select").addEventListener("change", ({ target }) => target.form.requestSubmit());
if (matchMedia("(max-width: 760px)").matches) switcher?.querySelector("details")?.removeAttribute("open");
