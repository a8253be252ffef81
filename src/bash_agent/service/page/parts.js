// What all views use. Whatever comes from the server goes into text nodes, apart from Markdown that it has drawn.

export const byId = (id) => document.getElementById(id);
export const sleep = (seconds) => new Promise((resolve) => setTimeout(resolve, seconds * 1000));
export const counted = (number, noun, plural = `${noun}s`) => `${number.toLocaleString("en")} ${number === 1 ? noun : plural}`;
export const isOpen = (task) => ["queued", "running", "waiting"].includes(task.status);

export function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children.filter(Boolean));
  return made;
}

export const link = (task, className, ...children) =>
  Object.assign(element("a", className, ...children), { href: `#${task.id}` });

export const button = (label, className, onclick) =>
  Object.assign(element("button", className, label), { type: "button", onclick });

// So that the keyboard can scroll it.
export const scrolling = (className, ...children) => Object.assign(element("pre", className, ...children), { tabIndex: 0 });

export function grouped(items, keyOf) {
  const groups = new Map();
  for (const item of items) groups.get(keyOf(item))?.push(item) ?? groups.set(keyOf(item), [item]);
  return [...groups];
}

// Leaves alone what is already in place, which so keeps its focus and a half-typed reason.
export function arrange(parent, children) {
  const wanted = new Set(children);
  for (const child of [...parent.children]) if (!wanted.has(child)) child.remove();
  children.forEach((child, at) => parent.children[at] === child || parent.insertBefore(child, parent.children[at]));
}

const drawn = new WeakMap();

// Only when `data` differs, as what is replaced loses a tap, a selection and the focus.
export function draw(parent, data, children) {
  const outline = JSON.stringify(data ?? null);
  if (drawn.get(parent) === outline) return;
  drawn.set(parent, outline);
  const hadFocus = parent.contains(document.activeElement);
  parent.replaceChildren(...(data ? children() : []).filter(Boolean));
  if (hadFocus) parent.querySelector("a, summary")?.focus();
}

const spelled = (character) => `\\u{${character.codePointAt(0).toString(16)}}`;

// For commands and file names: whatever cannot be seen, or told from a space, is spelled out.
export const exact = (text) =>
  text.replace(/(?![\n\t ])[\p{Cc}\p{Cf}\p{Cs}\p{Z}\p{Default_Ignorable_Code_Point}\u2800]/gu, spelled);

export const oneLine = (text) => exact(text).replaceAll("\n", "\\n").replaceAll("\t", "\\t");

// For prose and output: colours are dropped, and what could reorder or hide a line is spelled out.
export const harmless = (text) =>
  text
    .replace(/\x1b\[[0-9;:]*[mK]/g, "")
    .replace(/\r+\n?/g, "\n")
    .replace(/(?![\n\t\u200c\u200d])[\p{Cc}\p{Cf}\p{Cs}]/gu, spelled);

const RIGHT_TO_LEFT = String.raw`[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc\u{10800}-\u{10fff}\u{1e800}-\u{1efff}]+`;
const WORD = new RegExp(`(${RIGHT_TO_LEFT})`, "u");
const PHRASE = new RegExp(`(${RIGHT_TO_LEFT}(?:[ _-]${RIGHT_TO_LEFT})*)`, "u");
const split = (text, pattern, inner, outer = (rest) => [rest]) =>
  text.split(pattern).flatMap((part, at) => (at % 2 ? [inner(part)] : outer(part)));
const isolated = (letters) => element("bdi", "", letters);

// Each right-to-left word reads rightly, and the words stay in the order in which bash gets them.
export const inOrder = (text) => split(exact(text), WORD, isolated);

// A space that the eye would miss is marked.
const nameOf = (text) =>
  split(oneLine(text), /(^ | (?= |$))/, (space) => element("span", "space", space), (rest) => split(rest, PHRASE, isolated));

export const commandOf = (cmd) => element("pre", "command", ...inOrder(cmd));

const drawnByServer = window.trustedTypes?.createPolicy("markdown", { createHTML: (html) => html });

export const markdown = (className, html) =>
  Object.assign(element("div", `markdown ${className}`), { innerHTML: drawnByServer?.createHTML(html) ?? html });

export function timeOf(seconds) {
  const [then, now] = [new Date(seconds * 1000), new Date()];
  const day = then.toDateString() === now.toDateString() ? {} : { month: "short", day: "numeric" };
  const text = then.toLocaleString([], { ...day, hour: "numeric", minute: "2-digit" });
  return Object.assign(element("time", "", text), { dateTime: then.toISOString(), title: then.toLocaleString() });
}

let newsTimer;
export function tell(text) {
  Object.assign(byId("news"), { textContent: text, hidden: false });
  clearTimeout(newsTimer);
  newsTimer = setTimeout(() => (byId("news").hidden = true), 6000);
}

// Beside the button that failed, and until the next try.
export const problemLine = () => Object.assign(element("p", "problem bad"), { role: "status" });

const SHOWN_ITEMS = 8;
const SHORT_DIFF_LINES = 16;
const TONES = { quiet: "dim", new: "good", move: "cool", caution: "warn", steering: "warn strong", danger: "bad", loss: "bad strong" };

export const labelOf = ({ text, tone }) => element("b", `label ${TONES[tone] ?? ""}`, text);

// The server has worded the rows. This only styles them.
export function rowOf({ text, tone, items }) {
  const label = text && element("p", `row ${TONES[tone] ?? ""}`, ...split(oneLine(text), PHRASE, isolated));
  if (!items.length) return label;
  const list = (some) => element("ul", "changes", ...some.map((item) => element("li", "", ...nameOf(item))));
  const rest = items.slice(SHOWN_ITEMS);
  const more = rest.length && element("details", "", element("summary", "", "the rest"), list(rest));
  return element("div", "", label, list(items.slice(0, SHOWN_ITEMS)), more);
}

function diffOf({ diff, diff_is_cut: isCut }) {
  const lines = diff.replace(/\n$/, "").split("\n");
  const colour = (line) => (/^(\+\+\+ |--- |@@)/.test(line) ? "dim" : { "+": "good", "-": "bad" }[line[0]] ?? "");
  const details = element(
    "details",
    "",
    element("summary", "", `Diff, ${counted(lines.length, "line")}${isCut ? " of more" : ""}`),
    scrolling("diff", ...lines.map((line) => element("span", colour(line), ...inOrder(line || " ")))),
    isCut && element("p", "warn", "The diff is longer than this."),
  );
  details.open = lines.length <= SHORT_DIFF_LINES;
  return details;
}

// Of a question or a draft.
export const effectOf = (shown) => [...shown.rows.map(rowOf), shown.diff && diffOf(shown), ...shown.last_rows.map(rowOf)];
