// Typed text stays until the server has taken it: through a failure, a reload and a new sign-in.

import { problemLine } from "./parts.js";

const PREFIX = "typed:";

// It is kept for as long as the token is.
const storage = () => (localStorage.token ? localStorage : sessionStorage);
const read = (name) => sessionStorage[PREFIX + name] ?? localStorage[PREFIX + name];

function write(name, text) {
  for (const each of [sessionStorage, localStorage]) each.removeItem(PREFIX + name);
  try {
    if (text) storage().setItem(PREFIX + name, text);
  } catch {
    // The storage is full. The field still has the text.
  }
}

export function forgetTyped() {
  for (const each of [sessionStorage, localStorage]) {
    for (const key of Object.keys(each)) if (key.startsWith(PREFIX)) each.removeItem(key);
  }
}

export class Typed {
  constructor(field, name) {
    Object.assign(this, { field, name });
    field.value = read(name) ?? "";
    field.oninput = () => write(name, field.value);
  }

  // Not what was typed while `text` was on its way.
  taken(text) {
    if (read(this.name) === text) write(this.name, "");
    if (this.field.value === text) this.field.value = "";
  }
}

// `send` gets the text and a key. The same text has the same key, so that trying again makes no task twice.
export function onSend(form, name, send) {
  const [field, submit] = [form.querySelector("textarea"), form.querySelector("button")];
  const [typed, problem] = [new Typed(field, name), problemLine()];
  form.querySelector(".problem")?.remove();
  submit.before(problem);
  let isSending = false;
  field.onkeydown = (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) form.requestSubmit();
  };
  form.onsubmit = async (event) => {
    event.preventDefault();
    if (isSending) return;
    const text = field.value;
    const content = JSON.stringify([...form.elements].map((each) => each.value));
    const last = JSON.parse(read(`${name}:sent`) ?? "{}");
    const key = last.content === content ? last.key : crypto.getRandomValues(new Uint32Array(4)).join("-");
    write(`${name}:sent`, JSON.stringify({ content, key }));
    [isSending, submit.ariaDisabled, problem.textContent] = [true, "true", ""];
    try {
      await send(text, key);
      typed.taken(text);
      write(`${name}:sent`, "");
    } catch (error) {
      problem.textContent = error.message;
    }
    [isSending, submit.ariaDisabled] = [false, null];
  };
}
