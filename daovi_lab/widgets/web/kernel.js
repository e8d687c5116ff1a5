// What the studio asks of Python. `Studio._answer` is the other end.

const FETCH_AT_ONCE = 12; // frames
const FETCH_AHEAD = 300;
const picture = (bytes) => createImageBitmap(new Blob([bytes]));

class Kernel {
  constructor(model) {
    Object.assign(this, { model, listeners: new Map(), latest: {} });
    this.receive = ({ ticket, ...answer }, buffers) => {
      const listener = this.listeners.get(ticket);
      if (!answer.more) this.listeners.delete(ticket);
      listener?.(answer, buffers);
    };
    model.on("msg:custom", this.receive);
  }

  /** Answers to an earlier question of the same kind are dropped. */
  ask(kind, fields, listener) {
    this.forget(kind);
    const ticket = (this.latest[kind] = Math.random().toString(36));
    this.listeners.set(ticket, listener);
    this.model.send({ kind, ticket, ...fields });
  }

  forget(kind) {
    this.listeners.delete(this.latest[kind]);
  }

  close() {
    this.listeners.clear();
    this.model.off("msg:custom", this.receive);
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
      if (error) return this.onerror(error);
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
