// Fetching parts of a page. All markup comes from the server, which escapes recorded text.

const dates = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });

export function url(path, query) {
  const given = Object.entries(query).filter(([, value]) => value);
  return `${document.documentElement.dataset.root}${path}?${new URLSearchParams(given)}`;
}

export function notify(message) {
  const notice = document.getElementById("notice");
  notice.firstElementChild.textContent = message;
  notice.hidden = !message;
}

/** The response's content, or where to go next. Throws an Error that names the cause. */
export async function ask(address, options = {}) {
  let response, text;
  try {
    response = await fetch(address, { ...options, headers: { "X-Fragment": "1" } });
    text = await response.text();
  } catch {
    throw new Error("The server cannot be reached.");
  }
  if (response.headers.get("Content-Type")?.includes("problem+json")) {
    throw new Error(JSON.parse(text).detail);
  }
  const template = document.createElement("template");
  template.innerHTML = text;
  if (!response.ok) {
    const detail = template.content.querySelector("[data-detail]");
    const message = detail?.textContent ?? `The server answered ${response.status}.`;
    throw new Error(message, { cause: response.status });
  }
  prepare(template.content);
  return { content: template.content, next: response.headers.get("Location") };
}

/** The content, or nothing once the fault has been shown. */
export async function load(address) {
  try {
    return (await ask(address)).content;
  } catch (error) {
    notify(error.message);
  }
}

export function prepare(content) {
  for (const time of content.querySelectorAll("time")) {
    time.title = time.textContent;
    time.textContent = dates.format(new Date(time.dateTime));
  }
  content.querySelectorAll("form").forEach(showFitting);
}

/** `data-when="type=a b"` shows an element only while the field `type` is `a` or `b`. */
export function showFitting(form) {
  for (const element of form.querySelectorAll("[data-when]")) {
    const [name, values] = element.dataset.when.split("=");
    element.hidden = !values.split(" ").includes(form.elements[name].value);
  }
}
