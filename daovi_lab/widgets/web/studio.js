// The mask studio's panel.

const QUIET = 350; // milliseconds without an edit before the kernel is put to work
const percent = (share) => `${(100 * share).toFixed(share < 0.1 ? 1 : 0)}%`;

class Studio {
  constructor(host, model) {
    const { size: [height, width], count, rate, file, styles, earlier } = model.get("setup");
    this.model = model;
    this.kernel = new Kernel(model);
    this.frames = new Frames(this.kernel, count, model.get("first_frame"), (error) => this.say(error, true));
    this.painter = new Painter(width, height);
    this.stage = new Stage([0, -15], 0.4);
    this.stage.overlay = (pane) => this.overlay(pane);
    this.editor = new Editor(model.get("drawing"), this.painter, () => this.refresh(), () => this.committed());
    this.timeline = new Timeline({ count, rate }, (frame) => this.showFrame(frame));
    this.brushRadius = 6;
    this.tools = makeTools(this.editor, this.stage, () => this.brushRadius);

    this.status = element("div", { className: "status", role: "status" });
    this.measures = element("div", { className: "measures" }, element("span"), element("span"));
    const rows = [this.toolRow(), this.stage.element, this.timeRow(), this.regionRow(), this.viewRow()];
    const last = [this.resultRow(file), this.measures, this.status];
    mount(host, styles, (event) => this.key(event), ...rows, ...last);
    this.toolbar.choose("Brush");
    if (earlier) {
      this.editor.done.push(earlier);
      this.say("The last studio for this file had another drawing. Undo brings it back.");
    }
    this.timeline.go(0);
    this.consult();
  }

  toolRow() {
    const { editor } = this;
    const hints = Object.fromEntries(Object.entries(this.tools).map(([name, { hint }]) => [name, hint]));
    this.toolbar = switches(hints, (name) => {
      this.tools.Polygon.drop();
      this.stage.set({ tool: this.tools[name].down ? this.tools[name] : null });
      this.say(hints[name]);
    });
    const degrees = (value) => `${value}°`;
    const brush = slider("Radius", { min: 0.5, max: 30, step: 0.5, value: this.brushRadius }, degrees, (radius) => {
      this.brushRadius = radius;
    });
    const grow = (grow) => editor.change({ grow });
    this.grow = slider("Grow", { min: 0, max: 10, step: 0.5, value: 0 }, degrees, grow, () => editor.commit());
    this.undo = button("Undo", "Ctrl+Z", () => editor.undo());
    this.redo = button("Redo", "Ctrl+Shift+Z", () => editor.redo());
    return row(this.toolbar, brush, this.grow, group(this.undo, this.redo));
  }

  timeRow() {
    this.marks = element("span", { className: "marks" });
    this.timeline.track.append(this.marks);
    return this.timeline.element;
  }

  regionRow() {
    const { editor } = this;
    this.regions = element("select", { ariaLabel: "Region" });
    this.regions.onchange = () => {
      editor.chosen = this.regions.selectedIndex;
      this.refresh();
    };
    const add = button("New region", "For another thing, which moves on its own", () => editor.addRegion());
    const remove = button("Delete", "Delete the chosen region", () => editor.deleteRegion());
    const resize = (power) => editor.region.shapes.length && editor.setKeyframe({ ...editor.pin(), scale: 2 ** power });
    const times = (power) => `${(2 ** power).toFixed(2)}×`;
    this.size = slider("Size", { min: -2, max: 2, step: 0.05, value: 0 }, times, resize, () => editor.commit());
    this.unkey = button("Remove keyframe", "Of this region, in this frame", () => editor.removeKeyframe());
    this.starts = button("Starts here", "The region is absent before this frame", () => {
      const [{ first, last }, { frame }] = [editor.region, editor];
      editor.changeRegion({ first: first === frame ? 0 : frame, last: last < frame ? null : last }).commit();
    });
    this.ends = button("Ends here", "The region is absent after this frame", () => {
      const [{ first, last }, { frame }] = [editor.region, editor];
      editor.changeRegion({ first: first > frame ? 0 : first, last: last === frame ? null : frame }).commit();
    });
    const overTime = [this.size, this.unkey, group(this.starts, this.ends)];
    return row(group(this.regions, add, remove), ...(this.timeline.count > 1 ? overTime : [this.size]));
  }

  viewRow() {
    const { editor, stage } = this;
    this.seed = element("input", { type: "number", ariaLabel: "Seed", min: 0, value: 0, className: "seed" });
    const seeded = () => ({ ...editor.recipe.random, seed: Math.max(0, Math.round(this.seed.valueAsNumber || 0)) });
    this.seed.onchange = () => editor.change({ random: seeded() }).commit();
    this.random = button("Random masks", "Shapes that drift over the sphere, as in the paper", () =>
      editor.change({ random: editor.recipe.random ? null : seeded() }).commit(),
    );
    return row(stage.jumps, stage.zoomer, stage.layout, group(this.random, "seed", this.seed));
  }

  resultRow(file) {
    this.preview = button("Preview", "A quick draft of the fill, made again after each change", () => {
      this.setPreviewing(!this.previewing);
      this.consult(0);
    });
    const full = button("Full quality", "Fill this frame with the real method, which takes longer", () => {
      this.setPreviewing(true);
      this.consult(0, true);
    });
    const name = element("input", { type: "text", ariaLabel: "File name", value: file, spellcheck: false });
    const writers = [
      this.writer("Save", "Write the recipe, for --mask", "save", name),
      this.writer("Export PNGs", "Write a mask for each frame, in a folder named like the file", "export", name),
    ];
    return row(group(this.preview, full), this.stage.wiper, group(name, ...writers));
  }

  /** A button that writes. What is already there is replaced only on a second click. */
  writer(text, title, kind, name) {
    let confirmed = null;
    const made = button(text, title, () => {
      const [file, drawing] = [name.value, this.editor.committed];
      this.say("Writing…");
      this.kernel.ask(kind, { file, drawing, replace: confirmed === file }, ({ message, error, exists }) => {
        made.textContent = exists ? "Replace" : text;
        confirmed = exists ? file : null;
        this.say(error ?? message, Boolean(error));
      });
    });
    name.addEventListener("input", () => {
      made.textContent = text;
      confirmed = null;
    });
    return made;
  }

  key(event) {
    const { editor, tools } = this;
    if ((event.ctrlKey || event.metaKey) && ["z", "y"].includes(event.key.toLowerCase())) {
      if (event.shiftKey || event.key === "y") editor.redo();
      else if (!tools.Polygon.undo()) editor.undo();
      this.stage.set({});
      return true;
    }
    const onPicture = event.target.matches("canvas") && !event.shiftKey;
    const action = onPicture && { Enter: tools.Polygon.finish, Escape: tools.Polygon.drop }[event.key];
    if (action) action();
    return Boolean(action) || this.stage.key(event) || this.timeline.key(event);
  }

  say(text, isError = false) {
    this.status.textContent = text;
    this.status.classList.toggle("error", isError);
  }

  async showFrame(frame) {
    const image = await this.frames.get(frame);
    if (!image || frame !== this.timeline.frame) return;
    [this.image, this.editor.frame] = [image, frame];
    if (this.previewing || (this.surveyed && !this.isSurveyed)) this.consult();
    this.refresh();
  }

  setPreviewing(previewing) {
    press(this.preview, (this.previewing = previewing));
    if (previewing) this.timeline.pause();
    this.stage.wipe = 0.5;
  }

  committed() {
    this.model.set("drawing", this.editor.committed);
    this.model.save_changes();
    this.surveyed = null;
    this.kernel.forget("survey");
    this.measures.lastChild.textContent = "";
    this.consult();
  }

  /** Once things are quiet, ask for the preview if one is wanted, and then for the clip's figures. */
  consult(delay = QUIET, full = false) {
    clearTimeout(this.timer);
    this.kernel.forget("preview");
    this.fill = null;
    this.refresh();
    if (this.follow()) return;
    this.timer = setTimeout(() => {
      if (!this.previewing) return this.survey();
      this.say(full ? "Filling this frame in full…" : "Drafting…");
      const question = { drawing: this.editor.committed, frame: this.editor.frame, full };
      this.kernel.ask("preview", question, async ({ message, error }, [file] = []) => {
        const { timer } = this;
        const image = file && (await picture(file));
        if (timer !== this.timer) return;
        this.fill = image && { image, name: full ? "filled" : "draft" };
        this.say(error ?? message, Boolean(error));
        this.refresh();
        this.survey();
      });
    }, delay);
  }

  /** Have clicked objects followed, and say whether any is awaited. The present frame's answer comes first. */
  follow() {
    const { committed: drawing, frame } = this.editor;
    const end = this.timeline.count - 1;
    const covers = ({ track, first, last }) =>
      track?.of && track.first <= first && track.first + track.outlines.length > Math.min(last ?? end, end);
    const due = drawing.regions.filter((region) => region.prompts && !covers(region));
    const wanted = JSON.stringify(due.map(({ prompts, first, last }) => [prompts, first, last]));
    if (wanted === (this.following ?? "[]")) return due.length > 0;
    this.following = wanted;
    if (due.length) this.say("Finding the object…");
    this.kernel.ask("follow", { drawing, frame }, ({ tracks, message, error }) => {
      if (error || message) this.say(error ?? message, Boolean(error));
      if (tracks) this.editor.setTracks(drawing.regions, tracks);
    });
    return due.length > 0;
  }

  /** Whether the figures shown hold for this frame. A long clip is surveyed only round one. */
  get isSurveyed() {
    return this.surveyed?.[0] <= this.editor.frame && this.editor.frame <= this.surveyed[1];
  }

  survey() {
    if (this.isSurveyed) return;
    const [{ committed: drawing, frame }, shown, end] = [this.editor, this.measures.lastChild, this.timeline.count - 1];
    shown.textContent = "Finding what other frames see…";
    this.kernel.ask("survey", { drawing, frame }, ({ span = [0, end], coverage, unseen, error }) => {
      const [first, last] = (this.surveyed = span);
      const frames = last - first === end ? "Whole clip" : `Frames ${first} to ${last}`;
      const never = `About ${Math.round(100 * unseen)}% of the hole is never seen.`;
      shown.textContent = coverage ? `${frames}: ${percent(coverage)} on average. ${never}` : "";
      if (error) this.say(error, true);
    });
  }

  refresh() {
    this.pending ??= requestAnimationFrame(() => {
      this.pending = null;
      if (this.image) this.redraw();
    });
  }

  redraw() {
    const { recipe, committed, frame, draft } = this.editor;
    const drifters = recipe.random ? this.model.get("drifters") : [];
    const hole = this.painter.hole(recipe, drifters, frame, draft);
    const fill = draft || recipe !== committed ? null : this.fill; // it would cover an edit under way
    this.stage.pictures = { left: this.image, right: fill?.image, hole, names: ["mask", fill?.name] };
    this.measures.firstChild.textContent = `This frame: ${percent(hole.coverage())} of the sphere.`;
    this.updateControls();
    this.stage.draw();
  }

  updateControls() {
    const { recipe, region, frame, chosen, placing, done, undone } = this.editor;
    [this.undo.disabled, this.redo.disabled] = [!done.length, !undone.length];
    this.unkey.disabled = !region.keyframes.some((each) => each.frame === frame);
    this.grow.set(recipe.grow);
    this.size.set(Math.log2(placing.scale));
    press(this.starts, frame > 0 && region.first === frame);
    press(this.ends, region.last === frame);
    press(this.random, Boolean(recipe.random));
    if (recipe === this.listed && chosen === this.regions.selectedIndex && region === this.marked) return;
    [this.listed, this.marked] = [recipe, region];
    if (recipe.random) this.seed.value = recipe.random.seed;
    const names = recipe.regions.map(({ name }, i) => name || `region ${i + 1}`);
    this.regions.replaceChildren(...names.map((name) => element("option", {}, name)));
    this.regions.selectedIndex = chosen;
    const share = (at) => `${clamp((100 * at) / (this.timeline.count - 1), 0, 100)}%`;
    const marks = [...region.keyframes, ...(region.prompts ?? [])].map(({ frame, centre }) => {
      const title = `${centre ? "Keyframe" : "Click"} in frame ${frame}`;
      const mark = button(centre ? "◆" : "●", title, () => this.timeline.seek(frame));
      mark.style.left = share(frame);
      return mark;
    });
    this.marks.replaceChildren(...marks);
    this.marks.style.setProperty("--first", share(region.first));
    this.marks.style.setProperty("--last", share(region.last ?? Infinity));
  }

  overlay(pane) {
    const centres = this.editor.region.keyframes.map(({ centre }) => direction(centre));
    if (centres.length > 1 && !this.stage.pictures.right) {
      pane.trace(centres, "#ffd60a");
      for (const centre of centres) pane.trace(circle(centre, 1), "#ffd60a");
    }
    this.stage.tool?.overlay?.(pane);
  }
}

export default {
  render({ model, el }) {
    const host = el.appendChild(element("div", { className: "daovi-studio" }));
    host.dataset.lmSuppressShortcuts = "true";
    try {
      const studio = (host.studio = new Studio(host, model));
      model.on("change:drifters", () => studio.refresh());
      model.on("change:drawing", () => {
        const drawing = model.get("drawing");
        if (drawing !== studio.editor.committed) studio.editor.show(drawing).commit();
      });
      return () => studio.kernel.close();
    } catch (error) {
      el.textContent = error.message;
    }
  },
};
