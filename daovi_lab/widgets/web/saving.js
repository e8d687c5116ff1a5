// Keeping the drawing: in a file through the kernel, and until then in the browser's own storage.

const BACKUP_PREFIX = "daovi-lab:unsaved:";
const MAX_BACKUPS = 50;
const PATIENCE = 5000; // milliseconds of silence from the kernel before another way to save is offered

/** Unsaved drawings, one for each studio that had one. They outlast the cell, the kernel and the page. */
class Backups {
  /** `origin` stands for the cell and the file that this studio came from. */
  constructor({ clip, origin }, onerror) {
    Object.assign(this, { clip, origin, onerror });
    this.startAnother();
  }

  /** What has been kept so far stays as it is. */
  startAnother() {
    this.key = BACKUP_PREFIX + Math.random().toString(36);
  }

  /** Storage may be full, or switched off. */
  attempt(action) {
    try {
      return action();
    } catch (error) {
      this.onerror(error.message);
    }
  }

  /** Of every clip, the newest first. */
  all() {
    const keys = Object.keys(localStorage).filter((key) => key.startsWith(BACKUP_PREFIX));
    return keys.map((key) => ({ ...JSON.parse(localStorage[key]), key })).sort((a, b) => b.time - a.time);
  }

  /** Other studios' drawings on this clip that differ from `drawing`. Of equal ones, this origin's is kept. */
  besides(drawing) {
    const backups = (this.attempt(() => this.all()) ?? []).filter(({ clip }) => clip === this.clip);
    const seen = new Set([essence(drawing)]);
    return backups
      .map((each) => ({ ...each, isOwn: each.origin === this.origin }))
      .sort((a, b) => b.isOwn - a.isOwn)
      .filter((each) => !seen.has(essence(each.drawing)) && seen.add(essence(each.drawing)));
  }

  /** With null, this studio has nothing unsaved. Tracks are large, and can be found again. */
  keep(drawing) {
    this.attempt(() => {
      if (!drawing) return localStorage.removeItem(this.key);
      const regions = drawing.regions.map((region) => ({ ...region, track: null }));
      const backup = { clip: this.clip, origin: this.origin, time: Date.now(), drawing: { ...drawing, regions } };
      localStorage.setItem(this.key, JSON.stringify(backup));
      for (const { key } of this.all().slice(MAX_BACKUPS)) localStorage.removeItem(key);
    });
  }

  /** A saved drawing needs no backup, and the earlier ones of its cell are from now on only listed. */
  saved(drawing) {
    this.attempt(() => {
      for (const { key, ...backup } of this.all().filter(({ clip }) => clip === this.clip)) {
        if (essence(backup.drawing) === essence(drawing)) localStorage.removeItem(key);
        else if (backup.origin === this.origin) localStorage.setItem(key, JSON.stringify({ ...backup, origin: null }));
      }
    });
  }
}

/** The file's name, Save and Export, and the earlier drawings. */
class Saver {
  constructor(studio) {
    const { model, editor } = studio;
    this.studio = studio;
    this.baseline = essence(editor.committed); // what running the cell again would start from
    const value = model.get("saved").file ?? model.get("setup").file;
    this.name = element("input", { type: "text", ariaLabel: "File name", value, spellcheck: false });
    this.name.oninput = () => {
      studio.notices.clear("question");
      this.showState();
    };
    this.buttons = {
      save: button("Save", "Write the recipe, for --mask", () => this.write("save")),
      export: button("Export PNGs", "Write a mask for each frame, in a folder named like the file", () => {
        this.write("export");
      }),
    };
    this.state = element("span", { className: "state" });
    this.backups = new Backups(model.get("setup"), (cause) => {
      studio.notices.show("backup", [`This browser keeps no copy of the drawing, so save often. ${cause}`]);
    });
    this.earlier = this.backups.besides(editor.committed);
    this.element = group(this.name, this.buttons.save, this.buttons.export, this.state);
    this.list = this.listOfEarlier();
    this.showState();
  }

  listOfEarlier() {
    const names = ["Unsaved drawings…", ...this.earlier.map(({ time }) => new Date(time).toLocaleString())];
    const options = names.map((name) => element("option", {}, name));
    const list = element("select", { ariaLabel: "Unsaved drawings", hidden: !this.earlier.length }, ...options);
    list.onchange = () => {
      this.studio.open(this.earlier[list.selectedIndex - 1].drawing);
      list.selectedIndex = 0;
    };
    return list;
  }

  /** Put what this cell left unsaved behind Undo, and say what the studio starts from. */
  welcome() {
    const { model, editor } = this.studio;
    const own = this.earlier.filter(({ isOwn }) => isOwn);
    editor.done.push(...own.map(({ drawing }) => drawing).reverse());
    const opened = model.get("saved").file ? `Opened ${model.get("saved").file}. ` : "";
    if (own.length) this.studio.say(`${opened}This cell had an unsaved drawing. Undo brings it back.`);
    else if (opened) this.studio.say(opened + this.studio.status.textContent);
  }

  edited() {
    const { committed } = this.studio.editor;
    this.backups.keep(essence(committed) === this.baseline ? null : committed);
    this.showState();
  }

  saved() {
    const { drawing } = this.studio.model.get("saved");
    this.baseline = essence(drawing);
    this.backups.saved(drawing);
    this.edited();
  }

  showState() {
    const [{ file, drawing }, { committed }] = [this.studio.model.get("saved"), this.studio.editor];
    const isSaved = file === this.name.value && essence(drawing) === essence(committed);
    const isBlank = !file && !committed.random && committed.regions.every(isEmpty);
    this.state.textContent = isSaved ? "No changes" : isBlank ? "" : "● Unsaved";
    this.state.classList.toggle("unsaved", !isSaved);
  }

  /** `replace` is the version of what is there already, once the user has agreed to replace it. */
  write(kind, replace = null) {
    const { studio } = this;
    studio.finishEdits();
    studio.notices.clear("question");
    studio.say("Writing…");
    this.buttons[kind].disabled = true;
    const timer = setTimeout(() => this.offerDownload("The kernel has not answered. It may be busy, or gone."), PATIENCE);
    const fields = { file: this.name.value, drawing: studio.editor.committed, replace };
    studio.kernel.ask(kind, fields, ({ more, message, error, question, version }) => {
      clearTimeout(timer);
      this.buttons[kind].disabled = Boolean(more);
      this.kernelChanged();
      studio.say(error ?? message ?? "Nothing has been written yet.", Boolean(error));
      if (question) this.ask(question, () => this.write(kind, version));
    });
  }

  /** The answers are buttons of their own, in another place, so that no double click can give one. */
  ask(question, onreplace) {
    const { studio } = this;
    const cancel = () => {
      studio.notices.clear("question");
      studio.say("Nothing was written. Type another name.");
    };
    const answers = [button("Replace", "Write over it", onreplace), button("Cancel", "Leave it as it is", cancel)];
    studio.notices.show("question", [question, ...answers]);
  }

  kernelChanged() {
    if (this.studio.kernel.isLive) this.studio.notices.clear("kernel");
    else this.offerDownload("This studio has lost its kernel.");
  }

  offerDownload(cause) {
    const download = button("Download", "Save the recipe through the browser", () => this.download());
    const advice = "The drawing is kept: run the cell again and press Undo, or download it.";
    this.studio.notices.show("kernel", [`${cause} ${advice}`, download]);
  }

  download() {
    this.studio.finishEdits();
    const { committed } = this.studio.editor;
    const version = committed.regions.some(({ prompts }) => prompts) ? 3 : 1;
    const href = URL.createObjectURL(new Blob([JSON.stringify({ ...committed, version })]));
    const stem = this.name.value.split(/[\\/]/).at(-1).replace(/\.json$/i, "") || "mask";
    element("a", { href, download: `${stem}.json` }).click();
  }
}
