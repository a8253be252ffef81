// Signing in, the first page, and keeping the view that is shown up to date.

import { ConversationView } from "./conversation.js";
import { Inbox } from "./inbox.js";
import { RequestList } from "./list.js";
import { byId, counted, draw, element, oneLine, sleep, tell } from "./parts.js";
import { get, post, token } from "./server.js";
import { forgetTyped, onSend, Typed } from "./typed.js";

const POLL_SECONDS = 2;
const MOST_AT_ONCE = 1000;
const inbox = new Inbox(byId("inbox"), refresh);
const list = new RequestList(refresh);

const home = {
  fetch: () => Promise.all([allWaiting(), list.fetch(), get("workers")]),

  show([waiting, listed, workers]) {
    document.title = waiting.length ? `(${waiting.length}) bash-agent` : "bash-agent";
    byId("open-count").textContent = waiting.length || "";
    byId("no-questions").hidden = waiting.length > 0;
    inbox.show(waiting);
    list.show(listed);
    draw(byId("workers"), workers, () => workers.map(workerRow));
    for (const choice of [byId("where"), byId("host")]) {
      const offered = new Set([...choice.options].map((option) => option.value));
      for (const { name } of workers) if (!offered.has(name)) choice.add(new Option(name, name));
    }
  },

  close() {},
};

let view = null;
let shownAt = null;
let isFetching = false;
let isOutdated = false;

// One fetch at a time, so that an older answer never replaces a newer one.
async function refresh() {
  if ((isOutdated = isFetching) || !view) return;
  const fetching = view;
  isFetching = true;
  try {
    const fresh = await fetching.fetch();
    if (fetching === view) {
      report(null);
      view.show(fresh);
      shownAt = new Date();
    }
  } catch (error) {
    if (fetching === view) report(error);
  }
  isFetching = false;
  if (isOutdated) refresh();
}

function report(error) {
  if (error?.status === 401) {
    signOut();
    error = new Error("That token is wrong.");
  }
  const age = shownAt && view ? ` What you see is from ${shownAt.toLocaleTimeString()}.` : "";
  const text = error ? error.message + age : "";
  if (byId("trouble").textContent !== text) Object.assign(byId("trouble"), { textContent: text, hidden: !error });
  document.body.classList.toggle("stale", Boolean(error));
  if (error && view) {
    byId("no-questions").hidden = true;
    document.title = "(!) bash-agent";
  }
}

function route() {
  const id = location.hash.match(/^#(\w+)$/)?.[1];
  byId("sign-in").hidden = Boolean(token());
  byId("sign-out").hidden = !token();
  byId("home").hidden = !token() || Boolean(id);
  byId("task").hidden = !token() || !id;
  byId("news").hidden = true;
  view?.close();
  [view, shownAt] = [token() ? (id ? new ConversationView(id, refresh) : home) : null, null];
  byId(view ? (id ? "task" : "home") : "token").focus({ preventScroll: true });
  report(null);
  refresh();
}

function signOut() {
  delete sessionStorage.token;
  delete localStorage.token;
  route();
}

async function allWaiting() {
  const waiting = [];
  for (let before = ""; ; before = `&before=${waiting.at(-1).id}`) {
    const page = await get(`tasks?status=waiting&limit=${MOST_AT_ONCE}${before}`);
    waiting.push(...page);
    if (page.length < MOST_AT_ONCE) return waiting.sort((a, b) => a.updated - b.updated);
  }
}

function workerRow(worker) {
  const isUp = worker.status === "up";
  const state = element("b", isUp ? "good" : "bad", isUp ? `${worker.running} of ${worker.jobs} busy` : "away");
  const facts = element("small", "dim one-line", `--approve ${worker.approve} in ${oneLine(worker.workspace)}`);
  return element("li", "", element("div", "", `${worker.name} `, element("small", "", state), facts));
}

new Typed(byId("folder"), "folder");
onSend(byId("submit"), "request", async (request, key) => {
  const where = byId("where").value;
  const place = where === "*" ? { all_workers: true } : { worker: where || null };
  const made = await post("tasks", { request, key, workspace: byId("folder").value.trim() || null, ...place });
  const count = Object.keys(made.ids ?? {}).length;
  if (count < 2) return void (location.hash = made.id);
  tell(`Submitted to ${counted(count, "worker")}.`);
  refresh();
});

byId("sign-in").onsubmit = (event) => {
  event.preventDefault();
  const typed = byId("token").value.trim();
  if (!/^[ -~]+$/.test(typed)) return report({ status: 401 });
  (byId("remember").checked ? localStorage : sessionStorage).token = typed;
  byId("token").value = "";
  route();
};

byId("sign-out").onclick = () => (forgetTyped(), signOut(), location.reload());
addEventListener("hashchange", route);
document.addEventListener("visibilitychange", refresh);
route();
for (;;) {
  await sleep(POLL_SECONDS);
  if (!document.hidden && !isFetching) refresh();
}
