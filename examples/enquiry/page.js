// Who is signed in, the form for a new enquiry, and the list of cards.

import { Card } from "./card.js";
import { $, NO_ANSWER, ask, call, carry, explain, fill, kept, same, site, typed } from "./common.js";

const form = $("#new");
const cards = new Map();
let offer; // The tool that opens a draft, if there is one.
let latest;

const say = (text) => ($(".note", form).textContent = text);
const hasUnsaved = () => Boolean(kept.get("new")) || [...cards.values()].some((card) => card.changes);

// Resolves to whether the site answered. An answer that a later one has overtaken is dropped.
function refresh() {
  const reading = ask("GET", "/session").then(async (session) => {
    const listing = session.name ? await ask("GET", "/lameduck/tools") : {};
    if (reading !== latest) return latest;
    $("#offline").hidden = !(session.code || listing.code);
    if (!session.code) showSession(session);
    if (listing.tools) showOffer(listing.tools.find((tool) => tool.name.startsWith("draft_")));
    return !session.code;
  });
  return (latest = reading);
}

// When a session has lapsed, its text stays on the page until someone else signs in.
function showSession({ name, drafts }) {
  $("#sign-in").hidden = Boolean(name);
  $("#visitor").hidden = !name;
  if (!name) return;
  if (name !== site.visitor) clear();
  site.visitor = $("#visitor b").textContent = name;
  const listed = new Set(drafts.map((draft) => draft.id));
  for (const [id, card] of cards) {
    if (!listed.has(id) && !card.changes) {
      card.form.remove();
      cards.delete(id);
    }
  }
  for (const draft of drafts) cardOf(draft).take(draft);
  $("#yours").hidden = !cards.size;
}

function clear() {
  cards.clear();
  $("#drafts").replaceChildren();
  $(".fields", form).replaceChildren();
  form.hidden = $("#yours").hidden = true;
  say("");
}

function cardOf(draft) {
  if (!cards.has(draft.id)) cards.set(draft.id, new Card(draft, { refresh, copy }));
  return cards.get(draft.id);
}

function showOffer(tool) {
  const text = kept.get("new");
  if (!tool) say("New enquiries are closed just now. Your text stays here, and saving checks again.");
  else if (text && offer && tool.name !== offer.name) say("Our form has changed. We kept your text: please check it, and save again.");
  else if (!offer) say("");
  offer = tool;
  const names = Object.keys(tool?.inputSchema.properties ?? text ?? { note: "" });
  fill(form, names, carry(text ?? {}, names));
  form.hidden = false;
}

function keepTyped() {
  const values = typed(form);
  kept.set("new", Object.values(values).some(Boolean) && values);
}

// It goes after whatever the form holds already.
function copy(values) {
  const held = typed(form);
  for (const [name, text] of Object.entries(carry(values, Object.keys(held)))) {
    held[name] = [held[name], text].filter(Boolean).join(name === "title" ? " " : "\n\n");
  }
  fill(form, Object.keys(held), held);
  keepTyped();
  $("[name]", form)?.focus();
}

// A try whose answer was lost is asked again as it was, so that it makes one draft.
async function open() {
  const earlier = kept.get("unanswered");
  if (!earlier && !offer) return;
  const values = typed(form);
  const tried = earlier ?? { tool: offer.name, contract: offer.contract, key: crypto.randomUUID(), values };
  kept.set("unanswered", tried);
  const headers = { "Idempotency-Key": tried.key, "Lameduck-Contract": tried.contract };
  const answer = await call(tried.tool, tried.values, headers);
  if (![NO_ANSWER, "OUTCOME_UNKNOWN", "DENIED"].includes(answer.code)) kept.set("unanswered", null);
  if (answer.code) return earlier && !kept.get("unanswered") ? open() : say(explain(answer));
  const card = cardOf(answer);
  if (card.changes) return open(); // That draft has been worked on since, so this is another.
  const onScreen = typed(form), focused = document.activeElement.name;
  card.edit(carry(onScreen, card.fields), { revision: null, tried: tried.values });
  card.take(answer);
  form.reset();
  keepTyped();
  if (!same(onScreen, values)) card.form.elements[focused]?.focus();
  if (earlier && card.isOpen && card.changes && !card.changes.conflict) await card.press("save");
}

form.oninput = keepTyped;
form.onsubmit = async (event) => {
  event.preventDefault();
  $("button", form).disabled = true;
  say("");
  if (!offer) await refresh();
  if (form.reportValidity()) await open();
  $("button", form).disabled = false;
  await refresh();
};

$("#sign-in").onsubmit = async (event) => {
  event.preventDefault();
  const answer = await ask("PUT", "/session", typed(event.target));
  $("#sign-in .note").textContent = answer.code ? (answer.detail ?? explain(answer)) : "";
  if (answer.code) return;
  event.target.reset();
  document.dispatchEvent(new Event("lameduck:refresh"));
  await refresh();
};

$("#visitor button").onclick = async () => {
  if (hasUnsaved() && !confirm("Sign out, and discard the text that you have not saved?")) return;
  if ((await ask("DELETE", "/session")).code) return void ($("#offline").hidden = false);
  tabs.postMessage("signed out");
  sessionStorage.clear();
  clear();
  await refresh();
};

$("#offline").onsubmit = (event) => {
  event.preventDefault();
  refresh();
};

// Other tabs take the drafts off the screen, and keep their unsaved text for the next sign-in.
const tabs = new BroadcastChannel("enquiry");
tabs.onmessage = () => {
  clear();
  refresh();
};
addEventListener("beforeunload", (event) => hasUnsaved() && event.preventDefault());
document.addEventListener("visibilitychange", () => document.hidden || refresh());
document.addEventListener("lameduck:answer", refresh); // What an agent does shows up on the page.
refresh();
