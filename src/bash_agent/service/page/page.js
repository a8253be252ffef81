// Signing in, the first page, and which view is shown.

import { Inbox } from "./inbox.js";
import { byId, counted, element, get, harmless, link, oneLine, post, sleep, statusOf, tell, token } from "./parts.js";
import { TaskView } from "./task.js";

const POLL_SECONDS = 2;
const MOST_AT_ONCE = 1000;
const inbox = new Inbox(byId("inbox"), refresh);
const drawn = new Map();
let taskView = null;
let listed = 20;
let workers = [];
let latestRefresh = 0;
let submission = null;

function report(error) {
  if (error?.status === 401) {
    signOut();
    error = new Error("That token is wrong.");
  }
  Object.assign(byId("trouble"), { textContent: error?.message ?? "", hidden: !error });
}

function route() {
  const id = location.hash.match(/^#(\w+)$/)?.[1];
  byId("sign-in").hidden = Boolean(token());
  byId("sign-out").hidden = !token();
  byId("home").hidden = !token() || Boolean(id);
  byId("task").hidden = !token() || !id;
  byId("news").hidden = true;
  taskView?.close();
  taskView = token() && id ? new TaskView(id, report) : null;
  report(null);
  refresh();
}

function signOut() {
  delete sessionStorage.token;
  delete localStorage.token;
  route();
}

// Only when it differs, as a link that is replaced under a finger loses the tap.
function draw(id, data, rows) {
  if (drawn.get(id) !== JSON.stringify(data)) byId(id).replaceChildren(...rows());
  drawn.set(id, JSON.stringify(data));
}

async function allWaiting() {
  const waiting = [];
  for (let before = ""; ; before = `&before=${waiting.at(-1).id}`) {
    const page = await get(`tasks?status=waiting&limit=${MOST_AT_ONCE}${before}`);
    waiting.push(...page);
    if (page.length < MOST_AT_ONCE) return waiting.sort((a, b) => a.updated - b.updated);
  }
}

async function refresh() {
  if (byId("home").hidden) return;
  const own = ++latestRefresh;
  try {
    const fresh = await Promise.all([allWaiting(), get(`tasks?limit=${listed}`), get("workers")]);
    if (own !== latestRefresh || byId("home").hidden) return;
    report(null);
    showHome(...fresh);
  } catch (error) {
    report(error);
  }
}

function showHome(waiting, tasks, known) {
  workers = known;
  document.title = waiting.length ? `(${waiting.length}) bash-agent` : "bash-agent";
  byId("open-count").textContent = waiting.length || "";
  byId("no-questions").hidden = waiting.length > 0;
  inbox.show(waiting);
  byId("more").hidden = tasks.length < listed || listed === MOST_AT_ONCE;
  const taskRow = (task) =>
    element("li", "", link(task, "", element("span", "one-line", harmless(task.request.slice(0, 200))), statusOf(task)));
  draw("tasks", tasks, () => (tasks.length ? tasks.map(taskRow) : [element("li", "dim", element("div", "", "None yet."))]));
  draw("workers", workers, () => workers.map(workerRow));
  const offered = new Set([...byId("where").options].map((option) => option.value));
  for (const { name } of workers) if (!offered.has(name)) byId("where").add(new Option(name, name));
}

function workerRow(worker) {
  const isUp = worker.status === "up";
  const state = element("b", isUp ? "good" : "bad", isUp ? `${worker.running} of ${worker.jobs} busy` : "away");
  const facts = element("small", "dim one-line", `--approve ${worker.approve} in ${oneLine(worker.workspace)}`);
  return element("li", "", element("div", "", `${worker.name} `, element("small", "", state), facts));
}

byId("submit").onsubmit = async (event) => {
  event.preventDefault();
  const [request, where, workspace] = ["request", "where", "folder"].map((id) => byId(id).value);
  const names = where === "*" ? workers.map((worker) => worker.name) : [where || null];
  // After a failure the same form has the same keys, so trying again makes no task twice.
  const form = JSON.stringify([request, where, workspace]);
  if (submission?.form !== form) submission = { form, key: crypto.getRandomValues(new Uint32Array(4)).join("-") };
  const button = event.target.querySelector("button");
  button.disabled = true;
  const sent = await Promise.allSettled(
    names.map((worker) =>
      post("tasks", { request, worker, workspace: workspace.trim() || null, key: `${submission.key}:${worker}` }),
    ),
  );
  button.disabled = false;
  const failed = sent.filter((each) => each.status === "rejected");
  const made = `Submitted ${counted(sent.length - failed.length, "task")}.`;
  if (failed.length) return tell(`${made} ${failed[0].reason.message}`);
  [byId("request").value, submission] = ["", null];
  if (sent.length === 1) return (location.hash = sent[0].value.id);
  tell(made);
  refresh();
};

byId("sign-in").onsubmit = (event) => {
  event.preventDefault();
  const typed = byId("token").value.trim();
  if (!/^[ -~]+$/.test(typed)) return report({ status: 401 });
  (byId("remember").checked ? localStorage : sessionStorage).token = typed;
  byId("token").value = "";
  route();
};

byId("sign-out").onclick = () => (signOut(), location.reload());
byId("more").onclick = () => ((listed = Math.min(listed * 5, MOST_AT_ONCE)), refresh());
addEventListener("hashchange", route);
document.addEventListener("visibilitychange", refresh);
route();
for (;;) {
  await sleep(POLL_SECONDS);
  if (!document.hidden) await refresh();
}
