// The list of requests, with its search and filters.

import { arrange, byId, counted, draw, element, grouped, harmless, labelOf, link, timeOf } from "./parts.js";
import { get } from "./server.js";

const FIRST_ROWS = 20;
const MOST_ROWS = 1000;
const NAMED_HOSTS = 4;
const TYPING_MILLISECONDS = 200;

function hostsOf(tasks) {
  const names = tasks.slice(0, NAMED_HOSTS).map((task) => task.worker ?? "any worker").join(", ");
  return tasks.length > NAMED_HOSTS ? `${names} and ${tasks.length - NAMED_HOSTS} more` : names;
}

function contentOf(request, wasOpen) {
  const outcomes = grouped(request.tasks, (task) => task.label.text).map(([, same]) => same);
  const replies = request.replies > 0 && ` \u00b7 ${counted(request.replies, "reply", "replies")}`;
  const summary = [
    element("span", "asked", harmless(request.request)),
    element("small", "when dim", timeOf(request.last_asked)),
    ...outcomes.map((same) => element("small", "standing", labelOf(same[0].label), ` on ${hostsOf(same)}`, outcomes.length === 1 && replies)),
  ];
  if (request.tasks.length === 1) return link(request.tasks[0], "entry", ...summary);
  const hosts = request.tasks.map((task) => link(task, "host", `${task.worker}\u00a0`, labelOf(task.label)));
  const opener = element("small", "opener", `${request.tasks.length} hosts`);
  const details = element("details", "", element("summary", "entry", ...summary, opener), element("div", "hosts", ...hosts));
  return Object.assign(details, { open: wasOpen });
}

export class RequestList {
  #rows = new Map();
  #limit = FIRST_ROWS;
  #typing;

  constructor(refresh) {
    const filters = byId("filters");
    filters.onsubmit = (event) => event.preventDefault();
    filters.oninput = () => {
      this.#limit = FIRST_ROWS;
      clearTimeout(this.#typing);
      this.#typing = setTimeout(refresh, TYPING_MILLISECONDS);
    };
    byId("more").onclick = () => ((this.#limit = Math.min(this.#limit * 5, MOST_ROWS)), refresh());
  }

  async fetch() {
    const wanted = [...new FormData(byId("filters"))].filter(([, value]) => value.trim());
    const limit = this.#limit;
    return { requests: await get(`requests?${new URLSearchParams([...wanted, ["limit", limit]])}`), limit, isFiltered: wanted.length > 0 };
  }

  show({ requests, limit, isFiltered }) {
    const today = new Date().toDateString();
    this.#rows = new Map(requests.map((request) => [request.id, this.#rows.get(request.id) ?? element("li", "")]));
    for (const request of requests) {
      const row = this.#rows.get(request.id);
      draw(row, [request, today], () => [contentOf(request, row.firstChild?.open)]);
    }
    arrange(byId("tasks"), [...this.#rows.values()]);
    const none = isFiltered ? "No task matches." : "None yet.";
    byId("list-end").textContent = { 0: none, [MOST_ROWS]: "Search to find older ones." }[requests.length] ?? "";
    byId("more").hidden = requests.length < limit || limit === MOST_ROWS;
  }
}
