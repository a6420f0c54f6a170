// What the page and its cards share: calls, fields, and text that is typed but not yet saved.

export const $ = (selector, within = document) => within.querySelector(selector);
export const site = { visitor: null };
export const NO_ANSWER = "NO_ANSWER";

export async function ask(method, path, input, headers = {}) {
  try {
    const response = await fetch(path, {
      method,
      headers: { "Content-Type": "application/json", ...headers },
      body: input && JSON.stringify(input),
      signal: AbortSignal.timeout(60_000),
    });
    const answer = await response.json();
    return response.ok || answer.code ? answer : { code: NO_ANSWER };
  } catch {
    return { code: NO_ANSWER };
  }
}

export const call = (tool, input, headers) =>
  ask("POST", `/lameduck/tools/${tool}`, input, { Visitor: encodeURIComponent(site.visitor), ...headers });

// A refusal's own message is written for an agent, and speaks of tools.
export function explain({ code, detail }) {
  if (code.startsWith("INVALID_")) return `Please check your text. ${detail}`;
  if (code === NO_ANSWER) return "The site did not answer. Your text is still here. Please try again.";
  if (code === "DENIED") return "That was refused. Your text is still here. Sign in above if you are asked to.";
  return "We cannot take this just now. Your text is still here. Please try again later.";
}

// This tab's unsaved text, which outlasts a reload.
export const kept = {
  key: (name) => JSON.stringify([site.visitor, name]),
  get: (name) => JSON.parse(sessionStorage.getItem(kept.key(name))),
  set(name, value) {
    if (value) sessionStorage.setItem(kept.key(name), JSON.stringify(value));
    else sessionStorage.removeItem(kept.key(name));
  },
};

export const typed = (form) =>
  Object.fromEntries([...form.querySelectorAll("[name]")].map((field) => [field.name, field.value]));

export const asText = (values) => Object.values(values).filter(Boolean).join("\n\n");

export const same = (one, other) =>
  Object.keys({ ...one, ...other }).every((name) => (one[name] ?? "") === (other[name] ?? ""));

// The same text in another version's fields.
export function carry(values, names) {
  if (names.includes("note")) return { note: asText(values) };
  return { title: values.title ?? "", body: values.body ?? values.note ?? "" };
}

// It changes only what differs, so that a field keeps its focus and its caret.
export function fill(form, names, values, readOnly = false) {
  if (Object.keys(typed(form)).join() !== names.join()) {
    $(".fields", form).replaceChildren(...names.map(labelled));
  }
  for (const field of form.querySelectorAll("[name]")) {
    if (field.value !== (values[field.name] ?? "")) field.value = values[field.name] ?? "";
    field.readOnly = readOnly;
  }
}

function labelled(name) {
  const label = document.createElement("label");
  const field = document.createElement(name === "title" ? "input" : "textarea");
  label.append(name, Object.assign(field, { name, required: true }));
  return label;
}
