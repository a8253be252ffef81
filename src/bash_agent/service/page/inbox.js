// Open questions. One card for each command, and within it one part for each effect.

import {
  arrange, button, commandOf, counted, effectOf, element, grouped, harmless, link, markdown, oneLine, problemLine, tell,
} from "./parts.js";
import { post } from "./server.js";
import { Typed } from "./typed.js";

const GUARD_MILLISECONDS = 700;
const LASTING = { always: "Always in this task", project: "Always in this project" };

class Variant {
  #tasks = [];
  #isSending = false;
  #guard = null;

  constructor(question, onAnswered) {
    const answering = (choice) => () => this.#answer(choice).then(onAnswered);
    this.hosts = element("div", "hosts");
    this.about = element("p", "about dim one-line");
    this.words = element("div", "about");
    this.problem = problemLine();
    const field = Object.assign(element("input", ""), { placeholder: "Reason for a no (optional)", ariaLabel: "Reason for a no" });
    field.onkeydown = (event) => {
      if (event.key === "Enter" && field.value && !event.isComposing) this.no.click();
    };
    this.reason = new Typed(field, `reason:${question.cmd}`);
    this.yes = button("", "main", answering("yes"));
    this.no = button("", "", answering("no"));
    this.lasting = Object.entries(question.offers ? LASTING : {}).map(([choice, label]) => button(label, "", answering(choice)));
    this.element = element(
      "div",
      "variant",
      element("p", "differs", "A different effect here"),
      this.about,
      this.words,
      this.hosts,
      ...effectOf(question),
      element("div", "buttons", field, this.no, this.yes),
      question.offers && element("p", "dim", `Or allow ${oneLine(question.offers)}:`),
      question.offers && element("div", "buttons", ...this.lasting),
      this.problem,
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
    const speaker = tasks.find((task) => task.question.words);
    const says = `The model says${tasks.length > 1 ? `, on ${speaker?.worker}` : ""}:`;
    this.words.replaceChildren(
      speaker ? element("div", "words", element("small", "dim", says), markdown("", speaker.question.words_html)) : "",
    );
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
    for (const each of [this.yes, this.no, ...this.lasting]) each.disabled = this.#isSending || this.#guard !== null;
  }

  async #answer(choice) {
    const text = choice === "no" ? this.reason.field.value : "";
    [this.#isSending, this.problem.textContent] = [true, ""];
    this.#enable();
    const sent = await Promise.allSettled(
      this.#tasks.map((task) => post(`tasks/${task.id}/answer`, { question: task.question.id, choice, text })),
    );
    const failed = sent.filter((each) => each.status === "rejected");
    const answered = failed.length < sent.length ? `Answered ${choice} to ${counted(sent.length - failed.length, "question")}. ` : "";
    if (failed.length) this.problem.textContent = failed[0].reason.message;
    else this.reason.taken(text);
    // The card may be about to go, so what went wrong is told here as well.
    if (failed.length || sent.length > 1) tell(answered + this.problem.textContent);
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
    const place = (variant) => variant.yes.getBoundingClientRect().top + scrollY;
    const before = new Map([...this.#variants.values()].map((variant) => [variant, place(variant)]));
    const [cards, variants] = [new Map(), new Map()];
    for (const [cmd, asking] of grouped(tasks, (task) => task.question.cmd)) {
      const card = this.#cards.get(cmd) ?? element("article", "card", commandOf(cmd));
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
