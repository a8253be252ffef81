// Requests to the server. Each gives up when it has heard nothing for a few seconds.

const SILENT_SECONDS = 6;

export class Failure extends Error {
  // `status` is 0 if there was no answer.
  constructor(status, why) {
    super(why);
    this.status = status;
  }
}

export const token = () => sessionStorage.token ?? localStorage.token;

// The limit is on silence, and not on the whole, so that a long answer can arrive over a slow line.
async function* pieces(path, { headers, signal, ...options } = {}) {
  const silence = new AbortController();
  let timer;
  const heard = () => {
    clearTimeout(timer);
    timer = setTimeout(() => silence.abort(), SILENT_SECONDS * 1000);
  };
  const stop = () => silence.abort();
  signal?.addEventListener("abort", stop);
  try {
    heard();
    headers = { ...headers, Authorization: `Bearer ${token()}`, "Content-Type": "application/json" };
    const response = await fetch(path, { ...options, headers, signal: silence.signal });
    if (!response.ok) {
      const { detail } = await response.json().catch(() => ({}));
      if (detail) throw new Failure(response.status, detail);
      throw new Failure(0, `The server cannot be reached: a proxy answered with status ${response.status}.`);
    }
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    for (let piece; heard(), !(piece = await reader.read()).done; ) yield piece.value;
  } catch (error) {
    if (error instanceof Failure) throw error;
    throw new Failure(0, silence.signal.aborted ? "The server is not answering." : "The server cannot be reached.");
  } finally {
    clearTimeout(timer);
    stop();
    signal?.removeEventListener("abort", stop);
  }
}

export async function get(path, options) {
  let text = "";
  for await (const piece of pieces(path, options)) text += piece;
  try {
    return JSON.parse(text);
  } catch {
    throw new Failure(0, "Something other than the server has answered.");
  }
}

export async function post(path, body = {}) {
  try {
    return await get(path, { method: "POST", body: JSON.stringify(body) });
  } catch (error) {
    throw error.status ? error : new Failure(0, `${error.message} This may still arrive, and is safe to send again.`);
  }
}

// EventSource cannot send a token.
export async function* events(path, lastId, signal) {
  let rest = "";
  for await (const piece of pieces(path, { signal, headers: { "Last-Event-ID": lastId } })) {
    // A browser has six connections to a server for all its tabs.
    if (document.hidden) return;
    const blocks = (rest + piece).split("\n\n");
    rest = blocks.pop();
    for (const block of blocks) {
      const data = block.match(/^data: (.*)$/m);
      if (data) yield { id: block.match(/^id: (\d+)$/m)?.[1], event: JSON.parse(data[1]) };
    }
  }
}
