// What every page has. Reading and most forms work without it.
import { load, notify, prepare } from "./fragments.js";
import "./forms.js";

const root = document.documentElement;

prepare(document);

document.getElementById("theme").addEventListener("click", () => {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  root.dataset.theme = (root.dataset.theme ?? system) === "dark" ? "light" : "dark";
  document.cookie = `legate-theme=${root.dataset.theme}; path=/; max-age=31536000; samesite=lax`;
});

document.querySelector("#notice button").addEventListener("click", () => notify(""));

document.addEventListener("click", ({ target }) => {
  for (const menu of document.querySelectorAll(".menu[open]")) {
    menu.open = menu.contains(target) && !target.closest(".choices");
  }
});

document.addEventListener("keydown", ({ key }) => {
  if (key !== "Escape") return;
  notify("");
  for (const menu of document.querySelectorAll(".menu[open]")) {
    menu.open = false;
    menu.firstElementChild.focus();
  }
});

document.addEventListener("toggle", async ({ target }) => {
  if (!(target.open && target.dataset.load)) return;
  const content = await load(target.dataset.load);
  if (content) target.lastElementChild.replaceChildren(content);
}, true);
