// Keeps a page up to date. It changes only the nodes that differ, so what is typed, opened,
// selected or focused stays as it is. Every page and action works without it.

const EVERY = 3000;
const main = document.querySelector("main[data-live]");
const stale = document.getElementById("stale");
const control = document.querySelector("#refresh input");

const address = new URL(location);
if (address.searchParams.has("done")) {
  address.searchParams.delete("done");
  history.replaceState(null, "", address);
}

// A double click must not act twice: the second would be refused as out of date.
let sent = -Infinity;
addEventListener("pageshow", () => (sent = -Infinity));
addEventListener("submit", (event) => {
  if (event.target.method !== "post") return;
  if (event.timeStamp - sent < EVERY) event.preventDefault();
  else sent = event.timeStamp;
});

const keyOf = (node) =>
  `${node.nodeName} ${node.getAttribute?.("id") ?? node.dataset?.key ?? node.getAttribute?.("href") ?? ""}`;

const isEdited = (node) =>
  [...(node.querySelectorAll?.("input, textarea") ?? [])].some((field) =>
    ["radio", "checkbox"].includes(field.type)
      ? field.checked !== field.defaultChecked
      : field.value !== field.defaultValue,
  );

function update(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data && !getSelection().containsNode(old, true)) old.data = fresh.data;
    return;
  }
  if (old.matches("input, textarea, select") || old.isEqualNode(fresh)) return;
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name) && name !== "open") old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  const unused = new Map();
  for (const node of old.childNodes) {
    const key = keyOf(node);
    (unused.get(key) ?? unused.set(key, []).get(key)).push(node);
  }
  const wanted = [...fresh.childNodes].map((node) => {
    const match = unused.get(keyOf(node))?.shift();
    if (match) update(match, node);
    return match ?? node;
  });
  for (const node of [...unused.values()].flat()) if (!isEdited(node)) node.remove();
  // Moving a node takes its focus away, so the others are moved around the one that has it.
  let next = old.firstChild;
  for (const node of wanted) {
    if (node === next || node.contains(document.activeElement)) next = node.nextSibling;
    else old.insertBefore(node, next);
  }
}

async function refresh() {
  const began = performance.now();
  if (control.checked && !document.hidden) {
    try {
      const answer = await fetch(address, { signal: AbortSignal.timeout(60000) });
      const page = new DOMParser().parseFromString(await answer.text(), "text/html");
      const fresh = answer.ok && page.querySelector("main[data-live]");
      if (fresh) update(main, fresh);
      stale.hidden = Boolean(fresh);
    } catch {
      stale.hidden = false;
    }
  }
  setTimeout(refresh, Math.max(EVERY, 10 * Math.min(performance.now() - began, EVERY)));
}

if (main) {
  stale.textContent =
    "This page is out of date: it could not be refreshed. If the console was restarted, open its new link.";
  control.parentNode.hidden = false;
  setTimeout(refresh, EVERY);
}
