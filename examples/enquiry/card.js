// One draft on the page. It keeps the server's text and the visitor's changes apart, and every
// save or send names the revision that the visitor saw.

import { $, NO_ANSWER, asText, call, carry, explain, fill, kept, same, typed } from "./common.js";

const FIELDS = { "enquiry@1": ["note"], "enquiry@2": ["title", "body"] };
const STATES = {
  open: "Draft",
  review_required: "Draft",
  completing: "Being sent",
  unknown: "Not confirmed",
  expired: "Not sent, and no longer open",
  closed: "Not sent, and no longer open",
};
// The draft that is read after one of these says what happened.
const SHOWN_BY_THE_DRAFT = /ALREADY_COMPLETED|EXPORT_AVAILABLE|CONTRACT_MISMATCH|DRAFT_CHANGED/;

const dated = (time) => new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });

export class Card {
  // `page` can refresh itself, and can take text for a new enquiry.
  constructor(draft, page) {
    this.page = page;
    this.draft = draft;
    this.changes = kept.get(draft.id); // The values typed, the revision they rest on, and any last try.
    this.form = Object.assign($("#draft").content.firstElementChild.cloneNode(true), { id: draft.id });
    this.form.oninput = () => this.edit(typed(this.form));
    this.form.onsubmit = (event) => {
      event.preventDefault();
      this.press(event.submitter.value);
    };
    $("#drafts").prepend(this.form);
  }

  get isOpen() {
    return ["open", "review_required"].includes(this.draft.status);
  }

  get isHandedIn() {
    return ["completed", "completing", "unknown"].includes(this.draft.status);
  }

  get fields() {
    return FIELDS[this.draft.contract] ?? Object.keys(this.draft.payload);
  }

  edit(values, more = {}) {
    this.changes = { revision: this.draft.revision, ...this.changes, ...more, values };
    this.render();
  }

  // The draft as the server has it now.
  take(draft) {
    const { changes, draft: old } = this;
    this.draft = draft;
    if (changes && changes.revision !== draft.revision) {
      changes.conflict = !(changes.tried && same(changes.tried, draft.payload));
      changes.revision = draft.revision;
      changes.values = carry(changes.values, this.fields);
    } else if (!changes && old.revision !== draft.revision) {
      this.message = "This draft was changed elsewhere. Please read it before you send it.";
    }
    if (!this.isOpen) this.message = "";
    this.inDoubt = false;
    this.render();
  }

  render() {
    const { draft, form } = this;
    // While a save is unanswered, going back to the old text is a change too.
    if (this.changes && !this.busy && same(this.changes.values, draft.payload)) this.changes = null;
    const { changes } = this;
    kept.set(draft.id, changes);
    fill(form, this.fields, changes && !this.isHandedIn ? changes.values : draft.payload, !this.isOpen);
    $(".state span", form).textContent = this.state();
    $(".state small", form).textContent = dated(draft.updated);
    $(".note", form).textContent = [this.message, this.advice()].filter(Boolean).join(" ");
    const other = this.isHandedIn ? changes?.values : changes?.conflict && draft.payload;
    $(".other", form).textContent = other ? asText(other) : "";
    const offered = {
      send: this.isOpen,
      save: this.isOpen,
      copy: this.isHandedIn ? changes : !this.isOpen,
      discard: changes,
      export: true,
    };
    for (const button of form.querySelectorAll("button")) {
      button.hidden = !offered[button.value];
      button.disabled = Boolean(this.busy);
    }
  }

  state() {
    if (this.draft.status === "completed") return `Sent as request ${this.draft.result?.request ?? ""}`;
    if (this.inDoubt) return STATES.unknown;
    return STATES[this.draft.status] + (this.isOpen && this.changes ? ", with unsaved changes" : "");
  }

  advice() {
    const { status, deadline } = this.draft;
    const unsent = this.changes ? "Your later changes, below, were not sent." : "";
    if (status === "unknown") return `Something went wrong on our side, and we will check whether it arrived. Please do not send it again. ${unsent}`;
    if (this.isHandedIn) return unsent;
    if (!this.isOpen) return "This draft's form was retired. Copy it to a new enquiry, or download it.";
    if (this.changes?.conflict) return "This draft was changed elsewhere, to the text below. Saving or sending replaces that with yours.";
    if (status === "review_required") return "This draft was moved to our new form. Please check it before you send it.";
    return deadline ? `This draft uses our old form. You can send it until ${dated(deadline)}.` : "";
  }

  async press(action) {
    if (this.busy) return;
    this.message = "";
    if (action === "discard") this.changes = null;
    else if (action === "copy") this.page.copy(this.changes?.values ?? this.draft.payload);
    else if (action === "export") await this.download();
    else {
      this.busy = true;
      this.render();
      const answer = await (action === "send" ? this.send() : this.save());
      if (answer.code && !SHOWN_BY_THE_DRAFT.test(answer.code)) this.message = explain(answer);
      if (!(await this.page.refresh()) && answer.code) this.message ||= explain(answer);
      this.busy = false;
    }
    this.render();
  }

  use(verb, input) {
    const { id, contract, revision } = this.draft;
    return call(`${verb}_request_v${contract.split("@")[1]}`, { draft_id: id, revision, ...input });
  }

  async save() {
    const payload = typed(this.form);
    this.edit(payload, { tried: payload });
    const answer = await this.use(this.draft.status === "review_required" ? "confirm" : "update", { payload });
    if (!answer.code) {
      this.changes.conflict = false;
      this.take(answer);
    } else if (answer.code !== NO_ANSWER && same(this.changes.values, this.draft.payload)) {
      this.changes = null;
    }
    return answer;
  }

  async send() {
    const saved = await this.save();
    if (saved.code) return saved;
    const answer = await this.use("complete", { revision: saved.revision });
    if (!answer.code) this.take({ ...saved, ...answer });
    this.inDoubt = [NO_ANSWER, "OUTCOME_UNKNOWN"].includes(answer.code);
    return answer;
  }

  async download() {
    const copy = await call("export_request", { draft_id: this.draft.id });
    if (copy.code) {
      this.message = `Nothing was downloaded. ${explain(copy)}`;
      return;
    }
    this.take(copy);
    const changes = this.changes?.values;
    const added = this.isHandedIn ? { not_sent: changes } : changes && { payload: changes, saved: copy.payload };
    const href = URL.createObjectURL(new Blob([JSON.stringify({ ...copy, ...added }, null, 2)]));
    Object.assign(document.createElement("a"), { href, download: "enquiry.json" }).click();
  }
}
