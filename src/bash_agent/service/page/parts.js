// What both views use. Whatever comes from the server goes into text nodes, and never into markup.

export const byId = (id) => document.getElementById(id);
export const sleep = (seconds) => new Promise((resolve) => setTimeout(resolve, seconds * 1000));
export const counted = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
export const isOpen = (task) => ["queued", "running", "waiting"].includes(task.status);

export function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children.filter(Boolean));
  return made;
}

export const link = (task, className, ...children) =>
  Object.assign(element("a", className, ...children), { href: `#${task.id}` });

const spelled = (character) => `\\u{${character.codePointAt(0).toString(16)}}`;

// For commands and file names: whatever cannot be seen, or told from a space, is spelled out.
export const exact = (text) =>
  text.replace(/(?![\n\t ])[\p{Cc}\p{Cf}\p{Cs}\p{Z}\p{Default_Ignorable_Code_Point}\u2800]/gu, spelled);

export const oneLine = (text) => exact(text).replaceAll("\n", "\\n");

// For prose and output: colours are dropped, and what could reorder a line is spelled out.
export const harmless = (text) =>
  text
    .replace(/\x1b\[[0-9;:]*[mK]/g, "")
    .replace(/\r+\n?/g, "\n")
    .replace(/(?![\n\t\u200c\u200d])[\p{Cc}\p{Cf}\p{Cs}]/gu, spelled);

export class Refused extends Error {
  constructor(status, why) {
    super(why);
    this.status = status;
  }
}

export const token = () => sessionStorage.token ?? localStorage.token;

export async function send(path, { headers, ...options } = {}) {
  headers = { ...headers, Authorization: `Bearer ${token()}`, "Content-Type": "application/json" };
  const response = await fetch(path, { ...options, headers }).catch(() => {
    throw new Refused(0, "The server cannot be reached.");
  });
  if (response.ok) return response;
  const body = await response.json().catch(() => ({}));
  throw new Refused(response.status, body.detail ?? `The server answered with status ${response.status}.`);
}

export const get = async (path) => (await send(path)).json();
export const post = async (path, body = {}) =>
  (await send(path, { method: "POST", body: JSON.stringify(body) })).json();

let newsTimer;
export function tell(text) {
  Object.assign(byId("news"), { textContent: text, hidden: false });
  clearTimeout(newsTimer);
  newsTimer = setTimeout(() => (byId("news").hidden = true), 6000);
}

export function statusOf(task) {
  const colour = { waiting: "warn", done: "good", failed: "bad" }[task.status] ?? "";
  const away = task.worker_away && isOpen(task) && element("span", "bad", " (away)");
  const status = element("b", colour, task.cancelling ? "cancelling" : task.status);
  const draft = task.draft?.status === "waiting" && element("b", "warn", ", a draft waits");
  return element("small", "", status, ` on ${task.worker ?? "any worker"}`, away, draft);
}

const SHOWN_ITEMS = 8;
const TONES = { quiet: "dim", new: "good", caution: "warn", steering: "warn", danger: "bad", loss: "bad" };

// The server has worded the rows. This only styles them.
export function rowOf({ text, tone, items }) {
  const label = text && element("p", TONES[tone] ?? "", oneLine(text));
  if (!items.length) return label;
  const list = (some) => element("ul", "changes", ...some.map((item) => element("li", "", oneLine(item))));
  const rest = items.slice(SHOWN_ITEMS);
  const more = rest.length && element("details", "", element("summary", "", "the rest"), list(rest));
  return element("div", "", label, list(items.slice(0, SHOWN_ITEMS)), more);
}
