// A task with its replies: what each did, and what can be done about it.

import { Inbox } from "./inbox.js";
import { Log } from "./log.js";
import {
  arrange, button, byId, draw, effectOf, element, harmless, isOpen, labelOf, oneLine, problemLine, rowOf, timeOf,
} from "./parts.js";
import { get, post } from "./server.js";
import { onSend } from "./typed.js";

const PLAN_SECONDS = 3;
const VERBS = { undo: "Undo", redo: "Redo" };

class Turn {
  #task;
  #planning = null;
  #isSending = false;

  constructor(task, signal, refresh) {
    this.refresh = refresh;
    this.log = new Log(task.id, signal, refresh);
    const part = (name) => (this[name] = element("div", name));
    this.inbox = new Inbox(part("question"), refresh);
    this.problem = problemLine();
    this.buttons = {
      cancel: button("Cancel the task", "", () => this.#act("cancel")),
      discard: button("Discard the draft", "", () => this.#act("discard")),
      apply: button("Apply the draft", "main", () => this.#act("apply")),
      undo: button("Undo\u2026", "", () => this.#plan("undo")),
      redo: button("Redo\u2026", "", () => this.#plan("redo")),
      back: button("Leave it", "", () => this.#stopPlanning()),
      confirm: button("", "main", () => this.#act(this.#planning)),
    };
    this.element = element(
      "section",
      "turn",
      element("h2", "request prose", harmless(task.request)),
      part("facts"),
      this.log.element,
      this.question,
      part("outcome"),
      part("draft"),
      part("reversal"),
      Object.assign(part("plan"), { tabIndex: -1 }),
      element("div", "buttons", ...Object.values(this.buttons)),
      this.problem,
    );
    this.reversal.role = "status";
  }

  // Only one task of a conversation is worked on at a time.
  show(task, isAnyOpen) {
    // A poll may have been overtaken by the answer to a button.
    if (task.updated < this.#task?.updated) return;
    [this.#task, this.isAnyOpen] = [task, isAnyOpen];
    const draft = task.draft?.is_continued ? null : task.draft;
    const where = ` on ${task.worker ?? "any worker"}${task.workspace ? `, in ${oneLine(task.workspace)}` : ""} \u00b7 `;
    draw(this.facts, [task.label, where, task.trace_id], () => [
      element("small", "", labelOf(task.label), where, timeOf(task.created)),
      task.trace_id && element("small", "dim", ` \u00b7 trace ${task.trace_id}`),
    ]);
    this.log.asks(Boolean(task.question));
    this.inbox.show(task.question ? [task] : []);
    draw(this.outcome, [task.error, task.account], () => [
      task.error && element("p", "bad prose", harmless(task.error)),
      ...task.account.map(rowOf),
    ]);
    const heading = ["waiting", "queued"].includes(draft?.status) ? "Its draft, not applied yet" : "Its draft";
    draw(this.draft, draft, () => [element("div", "card", element("h3", "", heading), ...effectOf(draft))]);
    const records = [task.undo, task.redo].filter(Boolean);
    draw(this.reversal, records, () => records.map((each) => element("div", "card", ...each.rows.map(rowOf))));

    const can = { undo: task.can_undo && !isAnyOpen, redo: task.can_redo && !isAnyOpen };
    if (!can[this.#planning]) this.#planning = null;
    const plan = this.#planning && (task.plan?.direction === this.#planning ? task.plan : { status: "queued" });
    const isUnknown = plan?.status === "queued";
    draw(this.plan, plan && [plan, task.worker_away], () => [
      element("div", "card", ...(isUnknown ? this.#withoutPlan() : plan.rows).map(rowOf)),
    ]);
    this.buttons.confirm.textContent = isUnknown ? `Queue the ${this.#planning}` : `${VERBS[this.#planning]} it`;
    const shown = {
      cancel: isOpen(task) && !task.cancelling,
      discard: draft?.status === "waiting" && !isAnyOpen,
      apply: draft?.status === "waiting" && !isAnyOpen,
      undo: can.undo && !plan,
      redo: can.redo && !plan,
      back: plan,
      confirm: plan && !["nothing", "failed"].includes(plan.status),
    };
    for (const [name, each] of Object.entries(this.buttons)) each.hidden = !shown[name];
  }

  #withoutPlan() {
    const { worker, worker_away: isAway } = this.#task;
    const what = this.#planning === "undo" ? "takes back what this task changed" : "makes those changes again";
    const text =
      `${worker} is ${isAway ? "away" : "busy"}, so it has not said exactly what would happen. ` +
      `${VERBS[this.#planning]} ${what}. It leaves later edits alone, and keeps whatever it replaces.`;
    return [{ text, tone: "caution", items: [] }];
  }

  async #plan(direction) {
    const task = await this.#send(`${direction}?dry_run=true&wait=${PLAN_SECONDS}`);
    if (!task) return;
    this.#planning = direction;
    this.show(task, this.isAnyOpen);
    this.plan.focus();
  }

  #stopPlanning() {
    const direction = this.#planning;
    this.#planning = null;
    this.show(this.#task, this.isAnyOpen);
    this.buttons[direction].focus();
  }

  async #act(action) {
    const task = await this.#send(`${action}?wait=1`);
    if (!task) return;
    this.#planning = null;
    this.show(task, this.isAnyOpen);
  }

  async #send(action) {
    if (this.#isSending) return null;
    const sending = (isOn) => {
      this.#isSending = isOn;
      for (const each of Object.values(this.buttons)) each.ariaDisabled = isOn ? "true" : null;
    };
    this.problem.textContent = "";
    sending(true);
    try {
      return await post(`tasks/${this.#task.id}/${action}`);
    } catch (error) {
      this.problem.textContent = error.message;
    } finally {
      sending(false);
      this.refresh();
    }
  }
}

export class ConversationView {
  #closing = new AbortController();
  #turns = new Map();

  constructor(id, refresh) {
    Object.assign(this, { id, refresh });
    byId("turns").replaceChildren();
    byId("reply").hidden = true;
  }

  close() {
    this.#closing.abort();
  }

  async fetch() {
    return (await get(`tasks?thread=${this.id}`)).reverse();
  }

  show(tasks) {
    const isAnyOpen = tasks.some(isOpen);
    if (!this.#turns.size) {
      onSend(byId("reply"), `reply:${tasks[0].thread}`, async (request, key) => {
        await post(`tasks/${this.id}/reply`, { request, key });
        this.refresh();
      });
    }
    for (const task of tasks) {
      if (!this.#turns.has(task.id)) this.#turns.set(task.id, new Turn(task, this.#closing.signal, this.refresh));
    }
    arrange(byId("turns"), tasks.map((task) => this.#turns.get(task.id).element));
    for (const task of tasks) this.#turns.get(task.id).show(task, isAnyOpen);
    // It stays while it is being written in, though the server takes no reply until the task has ended.
    byId("reply").hidden = isAnyOpen && !byId("reply-text").value;
    document.title = tasks.some((task) => task.question) ? "(1) bash-agent" : "bash-agent";
  }
}
