// Forms are sent in the background, so that a refusal loses nothing that was typed.
import { ask, notify, showFitting } from "./fragments.js";

document.addEventListener("change", ({ target }) => target.form && showFitting(target.form));

document.addEventListener("submit", (event) => {
  const { target: form, submitter } = event;
  if ("plain" in form.dataset || submitter?.hasAttribute("data-plain")) return;
  event.preventDefault();
  const fields = new FormData(form, submitter);
  // A field may be called `action` or `method`, which hides the form's own property.
  const action = submitter?.getAttribute("formaction") ?? form.getAttribute("action");
  if (form.getAttribute("method") !== "post") {
    const query = new URLSearchParams([...fields].filter(([, value]) => value));
    return location.assign(query.size ? `${action}?${query}` : action);
  }
  const question = submitter?.dataset.confirm ?? form.dataset.confirm;
  if (!form.ariaBusy && (!question || confirm(question))) send(form, action, fields);
});

async function send(form, action, body) {
  form.ariaBusy = "true";
  form.querySelector(".fault")?.remove();
  notify("");
  try {
    const { content, next } = await ask(action, { method: "POST", body });
    form.dispatchEvent(new CustomEvent("sent", { bubbles: true }));
    if ("stay" in form.dataset) return;
    if (next) {
      location.assign(next);
    } else {
      const target = document.getElementById(form.dataset.target);
      target.replaceChildren(content);
      target.dispatchEvent(new CustomEvent("filled"));
    }
  } catch (error) {
    complain(form, error.message);
  } finally {
    form.ariaBusy = null;
  }
}

function complain(form, message) {
  if (!form.isConnected || form.matches(".lone")) return notify(message);
  const fault = Object.assign(document.createElement("p"), { className: "fault", role: "alert" });
  fault.textContent = message;
  (form.querySelector(".footer") ?? form).append(fault);
  fault.scrollIntoView({ block: "nearest" });
}

for (const form of document.querySelectorAll("[data-unasked]")) form.requestSubmit();
