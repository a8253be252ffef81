// What one task has said and run, from its stream of events.

import { commandOf, element, harmless, isOpen, markdown, rowOf, scrolling, sleep } from "./parts.js";
import { events } from "./server.js";

class Call {
  #hasOutput = false;

  constructor(cmd) {
    this.progress = element("span", "");
    this.output = scrolling("output", this.progress);
    this.output.hidden = true;
    this.element = element("div", "card", commandOf(cmd), this.output);
  }

  // The line of progress stands until output that holds it arrives.
  write(text, progress) {
    const { output } = this;
    const isAtEnd = output.scrollTop + output.clientHeight >= output.scrollHeight - 8;
    this.#hasOutput ||= Boolean(text);
    this.progress.before(harmless(text.replace(/^\r+/, "")));
    this.progress.textContent = harmless(progress);
    output.hidden = !(this.#hasOutput || progress);
    if (isAtEnd) output.scrollTop = output.scrollHeight;
  }

  add(rows) {
    this.element.append(...rows.map(rowOf));
  }

  // A result has only what the model was given, which may be less than came live.
  end(result) {
    this.write(this.#hasOutput ? "" : result.stdout + result.stderr, "");
    this.add(result.rows);
  }
}

export class Log {
  element = element("div", "log");
  #call = null;
  #isAsking = false;

  // `onChange` is called when the task's row has changed.
  constructor(id, signal, onChange) {
    this.#follow(id, signal, onChange);
  }

  // The question shows the same command, with its effect.
  asks(isAsking) {
    this.#isAsking = isAsking;
    if (this.#call) this.#call.element.hidden = isAsking && this.#call.output.hidden;
  }

  async #follow(id, signal, onChange) {
    for (let last = "0"; !signal.aborted; await sleep(1)) {
      if (document.hidden) continue;
      try {
        let task;
        for await (const message of events(`tasks/${id}/events?live=true`, last, signal)) {
          last = message.id ?? last;
          if ((task = message.event.task)) onChange();
          else this.#show(message.event);
        }
        // A proxy may also end the stream.
        if (task && !isOpen(task)) return;
      } catch (error) {
        // The page's own polling tells of the failure.
        if (error.status === undefined) throw error;
        if (error.status === 404) return;
      }
    }
  }

  #show(event) {
    switch (event.type) {
      case "proposal":
        if (this.#call) this.#call.element.hidden = false;
        this.#call = new Call(event.cmd);
        this.element.append(this.#call.element);
        return this.asks(this.#isAsking);
      case "output":
        return this.#call?.write(event.text, "");
      case "progress":
        return this.#call?.write("", event.text);
      case "rows":
        return this.#call ? this.#call.add(event.rows) : this.element.append(...event.rows.map(rowOf));
      case "result":
        this.#call?.end(event);
        this.asks(false);
        this.#call = null;
        return;
      case "notice":
        return this.element.append(element("p", `prose ${event.warning ? "warn" : "dim"}`, harmless(event.text)));
      case "words":
        return this.element.append(markdown("words", event.html));
      case "answer":
        return this.element.append(markdown("words answer", event.html));
    }
  }
}
