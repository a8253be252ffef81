// Open questions. One card for each command, and within it one part for each effect.

import { counted, element, exact, harmless, link, oneLine, post, rowOf, tell } from "./parts.js";

const SHORT_DIFF_LINES = 16;
const GUARD_MILLISECONDS = 700;
const LASTING = { always: "Always in this task", project: "Always in this project" };

function grouped(items, keyOf) {
  const groups = new Map();
  for (const item of items) groups.set(keyOf(item), [...(groups.get(keyOf(item)) ?? []), item]);
  return [...groups];
}

// Leaves alone what is already in place, which so keeps its focus and a half-typed reason.
function arrange(parent, children) {
  for (const child of [...parent.children]) if (!children.includes(child)) child.remove();
  children.forEach((child, at) => parent.children[at] === child || parent.insertBefore(child, parent.children[at]));
}

function diffOf(question) {
  const lines = question.diff.replace(/\n$/, "").split("\n");
  const colour = (line) => (/^(\+\+\+ |--- |@@)/.test(line) ? "dim" : { "+": "good", "-": "bad" }[line[0]] ?? "");
  const details = element(
    "details",
    "",
    element("summary", "", `Diff, ${counted(lines.length, "line")}${question.diff_is_cut ? " of more" : ""}`),
    element("pre", "diff", ...lines.map((line) => element("span", colour(line), exact(line) || " "))),
    question.diff_is_cut && element("p", "warn", "The diff is longer than this."),
  );
  details.open = lines.length <= SHORT_DIFF_LINES;
  return details;
}

export const effectOf = (question) => [
  ...question.rows.map(rowOf),
  question.diff && diffOf(question),
  ...question.last_rows.map(rowOf),
];

class Variant {
  #tasks = [];
  #isSending = false;
  #guard = null;

  constructor(question, onAnswered) {
    this.hosts = element("div", "hosts");
    this.about = element("p", "dim one-line");
    this.reason = Object.assign(element("input", ""), { placeholder: "Reason for a no (optional)", maxLength: 10000 });
    this.reason.ariaLabel = "Reason for a no";
    this.yes = element("button", "main");
    this.no = element("button", "");
    this.yes.onclick = () => this.#answer("yes").then(onAnswered);
    this.no.onclick = () => this.#answer("no").then(onAnswered);
    this.lasting = Object.entries(question.offers ? LASTING : {}).map(([choice, label]) =>
      Object.assign(element("button", "", label), { onclick: () => this.#answer(choice).then(onAnswered) }),
    );
    this.element = element(
      "div",
      "variant",
      element("p", "differs", "A different effect here"),
      this.about,
      this.hosts,
      ...effectOf(question),
      element("div", "buttons", this.reason, this.no, this.yes),
      question.offers && element("p", "dim", `Or allow ${oneLine(question.offers)}:`),
      question.offers && element("div", "buttons", ...this.lasting),
    );
  }

  // The buttons answer exactly the questions whose hosts are listed.
  show(tasks) {
    const outline = (each) => each.map((task) => task.question.id + task.worker_away).join();
    if (outline(tasks) === outline(this.#tasks)) return;
    this.#tasks = tasks;
    const folders = new Set(tasks.map((task) => task.question.cwd));
    const requests = new Set(tasks.map((task) => task.request));
    const hostOf = (task) =>
      task.worker + (task.worker_away ? " (away)" : "") + (folders.size > 1 ? `:${oneLine(task.question.cwd)}` : "");
    this.hosts.replaceChildren(
      ...tasks.map((task) => link(task, "host", hostOf(task))),
      folders.size > 1 ? "" : element("span", "dim", `in ${oneLine(tasks[0].question.cwd)}`),
    );
    const request = harmless(tasks[0].request.slice(0, 300));
    this.about.textContent = requests.size > 1 ? `For ${requests.size} requests` : `For: ${request}`;
    const all = tasks.length > 1 ? ` to all ${tasks.length}` : "";
    [this.yes.textContent, this.no.textContent] = [`${tasks[0].question.applies_draft ? "Apply the draft" : "Yes"}${all}`, `No${all}`];
    this.guard();
  }

  // A tap that was already on its way was meant for what was there before.
  guard() {
    clearTimeout(this.#guard);
    this.#guard = setTimeout(() => ((this.#guard = null), this.#enable()), GUARD_MILLISECONDS);
    this.#enable();
  }

  #enable() {
    for (const button of [this.yes, this.no, ...this.lasting]) button.disabled = this.#isSending || this.#guard !== null;
  }

  async #answer(choice) {
    const text = choice === "no" ? this.reason.value : "";
    this.#isSending = true;
    this.#enable();
    const sent = await Promise.allSettled(
      this.#tasks.map((task) => post(`tasks/${task.id}/answer`, { question: task.question.id, choice, text })),
    );
    const failed = sent.filter((each) => each.status === "rejected");
    const answered = `Answered ${choice} to ${counted(sent.length - failed.length, "question")}.`;
    tell(failed.length ? `${answered} ${failed.length} not: ${failed[0].reason.message}` : answered);
    this.#isSending = false;
    this.guard();
  }
}

export class Inbox {
  #cards = new Map();
  #variants = new Map();

  constructor(parent, onAnswered) {
    Object.assign(this, { parent, onAnswered });
  }

  // `tasks` are oldest first, so that a new question joins at the end.
  show(tasks) {
    const place = (variant) => variant.yes.getBoundingClientRect().top;
    const before = new Map([...this.#variants.values()].map((variant) => [variant, place(variant)]));
    const [cards, variants] = [new Map(), new Map()];
    for (const [cmd, asking] of grouped(tasks, (task) => task.question.cmd)) {
      const card = this.#cards.get(cmd) ?? element("article", "card", element("pre", "command", exact(cmd)));
      const effects = grouped(asking, (task) => task.question.digest).sort((a, b) => b[1].length - a[1].length);
      const parts = effects.map(([digest, same]) => {
        const variant = this.#variants.get(digest) ?? new Variant(same[0].question, this.onAnswered);
        variant.show(same);
        variants.set(digest, variant);
        return variant.element;
      });
      arrange(card, [card.firstChild, ...parts]);
      cards.set(cmd, card);
    }
    arrange(this.parent, [...cards.values()]);
    [this.#cards, this.#variants] = [cards, variants];
    const moved = [...variants.values()].filter((variant) => before.get(variant) !== place(variant));
    for (const variant of moved) variant.guard();
  }
}
