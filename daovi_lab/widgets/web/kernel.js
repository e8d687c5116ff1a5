// What the studio asks of Python. `Studio._answer` is the other end.

const FETCH_AT_ONCE = 12; // frames
const FETCH_AHEAD = 300;
const picture = (bytes) => createImageBitmap(new Blob([bytes]));
const NO_KERNEL = { error: "The kernel has stopped or restarted. Run the cell again." };

class Kernel {
  constructor(model, listen) {
    Object.assign(this, { model, waiting: new Map() }); // by kind: the last question's ticket and listener
    listen("msg:custom", ({ ticket, ...answer }, buffers) => {
      for (const [kind, asked] of this.waiting) if (asked.ticket === ticket) return this.answer(kind, answer, buffers);
    });
    listen("comm_live_update", () => {
      if (!this.isLive) for (const kind of [...this.waiting.keys()]) this.answer(kind, NO_KERNEL);
    });
  }

  get isLive() {
    return this.model.comm_live;
  }

  /** An earlier question of the same kind is called off. An answer with `more` is not the last. */
  ask(kind, fields, listener) {
    this.forget(kind);
    const ticket = Math.random().toString(36);
    this.waiting.set(kind, { ticket, listener });
    if (!this.send({ kind, ticket, ...fields })) queueMicrotask(() => this.answer(kind, NO_KERNEL));
  }

  /** Returns whether it could. JupyterLab throws if the kernel has been shut down. */
  send(message) {
    try {
      if (this.isLive) this.model.send(message);
      return this.isLive;
    } catch {
      return false;
    }
  }

  answer(kind, answer, buffers) {
    const asked = this.waiting.get(kind);
    if (!answer.more) this.waiting.delete(kind);
    asked?.listener(answer, buffers);
  }

  /** Drop the answer to a question, and have the kernel stop its work on it. */
  forget(kind) {
    if (this.waiting.has(kind)) this.send({ kind: "stop", ticket: this.waiting.get(kind).ticket });
    this.waiting.delete(kind);
  }
}

/** The clip's frames, fetched ahead of need so that scrubbing seldom waits for the kernel. */
class Frames {
  constructor(kernel, count, first, onerror) {
    Object.assign(this, { kernel, count, onerror, files: new Map([[0, first]]), wanted: 0, arrived: () => {} });
  }

  /** A frame's picture, or null if another was asked for while it was on its way. */
  async get(frame) {
    this.wanted = frame;
    this.arrived();
    this.fetch();
    while (!this.files.has(frame) && this.wanted === frame) await new Promise((resolve) => (this.arrived = resolve));
    return this.files.has(frame) ? picture(this.files.get(frame)) : null;
  }

  fetch() {
    if (this.busy) return;
    const ahead = Array.from({ length: Math.min(FETCH_AHEAD, this.count) }, (_, i) => (this.wanted + i) % this.count);
    const frames = ahead.filter((frame) => !this.files.has(frame)).slice(0, FETCH_AT_ONCE);
    if (!frames.length) return;
    this.busy = true;
    this.kernel.ask("frames", { frames }, ({ error }, files = []) => {
      if (error) {
        this.busy = false;
        return this.onerror(error);
      }
      files.forEach((file, i) => this.files.set(frames[i], file));
      for (const frame of this.files.keys()) {
        if (this.files.size > 3 * FETCH_AHEAD && !ahead.includes(frame)) this.files.delete(frame);
      }
      this.arrived();
      // No files means that the kernel has not read so far yet.
      setTimeout(() => {
        this.busy = false;
        this.fetch();
      }, files.length ? 0 : 200);
    });
  }
}
