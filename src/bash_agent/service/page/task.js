// One task, from its stream of events.

import { effectOf, Inbox } from "./inbox.js";
import { byId, element, exact, harmless, isOpen, post, rowOf, send, sleep, statusOf, tell } from "./parts.js";

const DRAFTS = {
  waiting: "Its draft, not applied yet",
  queued: "Its draft waits for the worker",
  applied: "Its draft",
  discarded: "Its draft",
};

// EventSource cannot send a token.
async function* messagesOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let piece; !(piece = await reader.read()).done; ) {
    const blocks = (rest + piece.value).split("\n\n");
    rest = blocks.pop();
    for (const block of blocks) {
      const data = block.match(/^data: (.*)$/m);
      if (data) yield { id: block.match(/^id: (\d+)$/m)?.[1], event: JSON.parse(data[1]) };
    }
  }
}

export class TaskView {
  #closing = new AbortController();
  #inbox = new Inbox(byId("task-question"), () => {});
  #call = null;
  #changes = null;
  #lastRows = [];
  #hasRun = false;

  constructor(id, report) {
    Object.assign(this, { id, report });
    for (const part of ["request", "facts", "log", "question", "outcome"]) byId(`task-${part}`).replaceChildren();
    for (const action of ["cancel", "undo", "apply", "discard"]) {
      Object.assign(byId(action), { hidden: true, disabled: false, onclick: () => this.#act(action) });
    }
    this.#follow();
  }

  close() {
    this.#closing.abort();
  }

  async #follow() {
    const signal = this.#closing.signal;
    for (let last = "0"; !signal.aborted; await sleep(2)) {
      try {
        const response = await send(`tasks/${this.id}/events?live=true`, { signal, headers: { "Last-Event-ID": last } });
        this.report(null);
        let task;
        for await (const { id, event } of messagesOf(response)) {
          last = id ?? last;
          if (event.type === "task") this.#showTask((task = event.task));
          else this.#showEvent(event);
        }
        if (task && !isOpen(task) && ![task.undo?.status, task.draft?.status].includes("queued")) return;
      } catch (error) {
        if (!signal.aborted) this.report(error.status === undefined ? new Error("The connection dropped.") : error);
        if ([404, 422].includes(error.status)) return;
      }
    }
  }

  async #act(action) {
    byId(action).disabled = true;
    try {
      const task = await post(`tasks/${this.id}/${action}`);
      if (!this.#closing.signal.aborted) this.#showTask(task);
    } catch (error) {
      tell(error.message);
    }
    byId(action).disabled = false;
  }

  #showEvent(event) {
    const log = byId("task-log");
    if (event.type === "proposal") {
      const output = element("pre", "output");
      const card = element("div", "card", element("pre", "command", exact(event.cmd)), output);
      log.append(card);
      this.#call = { card, output };
    } else if (event.type === "output" && this.#call) {
      const { output } = this.#call;
      const isAtEnd = output.scrollTop + output.clientHeight >= output.scrollHeight - 8;
      output.append(harmless(event.text));
      if (isAtEnd) output.scrollTop = output.scrollHeight;
    } else if (event.type === "result" && this.#call) {
      const { card, output } = this.#call;
      if (event.stdout || event.stderr) output.textContent = harmless(event.stdout + event.stderr);
      const ending = event.status === "ran" ? `exit ${event.exit_code ?? "pending"}` : event.status;
      const remarks = [event.changes, event.note].filter(Boolean).map((text) => ` \u00b7 ${harmless(text)}`);
      card.append(element("p", "dim", element("b", event.exit_code === 0 ? "" : "bad", ending), ...remarks));
      card.hidden = false;
      this.#hasRun ||= !["declined", "denied"].includes(event.status);
      this.#call = null;
    } else if (event.type === "notice") {
      log.append(element("p", event.warning ? "warn" : "dim", harmless(event.text)));
    } else if (event.type === "end") {
      this.#changes = event.changes && event.rows;
      this.#lastRows = event.last_rows;
    }
  }

  #showTask(task) {
    byId("task-request").textContent = harmless(task.request);
    byId("task-facts").replaceChildren(
      statusOf(task),
      element("small", "dim", task.trace_id && ` \u00b7 trace ${task.trace_id}`),
    );
    // The question shows the same command, with its effect.
    if (this.#call) this.#call.card.hidden = Boolean(task.question);
    this.#inbox.show(task.question ? [task] : []);
    const outcome = [
      task.answer && element("div", "card prose", harmless(task.answer)),
      task.error && element("p", "bad prose", harmless(task.error)),
      this.#changes?.length && element("div", "", element("h2", "", "It changed"), ...this.#changes.map(rowOf)),
      ...this.#lastRows.map(rowOf),
      task.draft && element("div", "card", element("h2", "", DRAFTS[task.draft.status]), ...effectOf(task.draft)),
      task.undo && element("div", "card", ...task.undo.rows.map(rowOf)),
    ];
    byId("task-outcome").replaceChildren(...outcome.filter(Boolean));
    byId("cancel").hidden = !isOpen(task) || task.cancelling;
    for (const action of ["apply", "discard"]) byId(action).hidden = task.draft?.status !== "waiting";
    const mayHaveChanged = (this.#hasRun && this.#changes?.length !== 0) || task.draft?.status === "applied";
    byId("undo").hidden = isOpen(task) || !mayHaveChanged || ["done", "queued"].includes(task.undo?.status);
  }
}
