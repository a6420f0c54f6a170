// Offers a mounted lifecycle's tools through WebMCP. It decides nothing and reads no clock.
(() => {
  "use strict";
  const context = document.modelContext;
  if (!context) return;

  const base = new URL("tools", document.currentScript.src).href;
  const EVERY = 30_000;
  const PAUSES = [200, 1000, 3000];
  const offered = new Set();

  const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

  // A name is registered once and never taken back. Under a new definition the browser would hand
  // it arguments that were planned for the old one, and a missing tool looks like a passing fault.
  async function follow() {
    const response = await fetch(base, { cache: "no-store" }).catch(() => null);
    const listed = response?.ok ? await response.json().catch(() => null) : null;
    for (const tool of listed?.tools ?? []) {
      if (offered.has(tool.name)) continue;
      offered.add(tool.name);
      try {
        await context.registerTool({
          name: tool.name,
          description: tool.description,
          inputSchema: tool.inputSchema,
          annotations: { readOnlyHint: tool.annotations.readOnlyHint, untrustedContentHint: true },
          execute: (input) => execute(tool, input),
        });
      } catch (error) {
        console.warn(`Lameduck could not register ${tool.name}.`, error);
      }
    }
  }

  // A refusal is returned, because the browser drops the message of a thrown error.
  async function execute(tool, input) {
    const key = crypto.randomUUID();
    let answer = await send(tool, input, key);
    let lost = !answer;
    for (const ms of PAUSES) {
      if (answer && answer.code !== "NOT_SERVED") break;
      await pause(ms);
      answer = await send(tool, input, key);
      lost ||= !answer;
    }
    // Only the tool's own answer says what became of a try whose answer was lost.
    if (!answer || (lost && ["NOT_SERVED", "DENIED"].includes(answer.code))) {
      answer = {
        ok: false,
        code: "OUTCOME_UNKNOWN",
        message:
          "The site did not answer, so this call may or may not have happened. " +
          "Asking again never completes a draft twice.",
      };
    } else if (answer.code === "CONTRACT_CHANGED") {
      answer.message += " This page is out of date: reload it first.";
    }
    if (answer.successor || answer.tool_ends) await follow();
    const detail = { tool: tool.name, answer };
    document.dispatchEvent(new CustomEvent("lameduck:answer", { detail }));
    return answer;
  }

  async function send(tool, input, key) {
    try {
      const response = await fetch(`${base}/${tool.name}`, {
        method: "POST",
        headers: {
          "Content-Type": "application/json",
          "Idempotency-Key": key,
          "Lameduck-Contract": tool.contract,
        },
        body: JSON.stringify(input ?? {}),
        redirect: "manual",
      });
      const body = await response.json().catch(() => null);
      if (response.ok && body) {
        const sunset = response.headers.get("Sunset");
        return { ok: true, ...body, ...(sunset && { tool_ends: sunset }) };
      }
      if (body?.code && body.detail) {
        const { title, status, detail, ...refusal } = body;
        return { ok: false, ...refusal, message: detail };
      }
      if (response.type === "opaqueredirect" || [401, 403].includes(response.status)) {
        return { ok: false, code: "DENIED", message: "The site refused the call. Sign in again." };
      }
      if (response.status >= 400 && response.status < 500) {
        const message = `The site answered ${response.status}. Reload the page and try again.`;
        return { ok: false, code: "NOT_SERVED", message };
      }
    } catch {
      // The connection failed. The caller asks again with the same key.
    }
    return null;
  }

  const refresh = () => document.hidden || follow();
  addEventListener("pageshow", (event) => event.persisted && follow());
  document.addEventListener("visibilitychange", refresh);
  document.addEventListener("lameduck:refresh", follow);
  setInterval(refresh, EVERY);
  follow();
})();
