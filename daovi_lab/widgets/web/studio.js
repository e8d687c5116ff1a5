// The mask studio's panel.

/** Lines that stay under the panel until their cause is gone. Each topic has its own. */
class Notices {
  constructor() {
    this.element = element("div", { className: "notices", role: "alert" });
    this.topics = new Map();
  }

  /** Each line is a list of text and buttons. */
  show(topic, ...lines) {
    this.clear(topic);
    const rows = lines.map(([text, ...buttons]) => row(element("span", {}, text), ...buttons));
    this.topics.set(topic, this.element.appendChild(element("div", { className: "notice" }, ...rows)));
  }

  clear(topic) {
    this.topics.get(topic)?.remove();
  }
}

class Studio {
  constructor(host, model, listen) {
    const { size: [height, width], count, rate, growth, styles } = model.get("setup");
    this.model = model;
    this.status = element("div", { className: "status", role: "status" });
    this.notices = new Notices();
    this.kernel = new Kernel(model, listen);
    this.frames = new Frames(this.kernel, count, model.get("first_frame"), (error) => this.say(error, true));
    this.painter = new Painter(width, height);
    this.stage = new Stage([0, -15], 0.4);
    this.stage.overlay = (pane) => this.overlay(pane);
    this.editor = new Editor(model.get("drawing"), {
      painter: this.painter,
      growth,
      say: (text) => this.say(text),
      onchange: () => this.refresh(),
      oncommit: () => this.committed(),
    });
    this.timeline = new Timeline({ count, rate }, (frame) => this.showFrame(frame));
    this.brushRadius = 6;
    this.tools = makeTools(this.editor, this.stage, () => this.brushRadius);
    this.follower = new Follower(this);
    this.previewer = new Previewer(this);
    this.saver = new Saver(this);

    this.coverage = element("span");
    const rows = [this.toolRow(), this.stage.element, this.timeRow(), this.regionRow(), this.viewRow()];
    const results = row(this.previewer.buttons, this.stage.wiper, this.saver.element, this.saver.list);
    const measures = element("div", { className: "measures" }, this.coverage, this.previewer.figures);
    mount(host, styles, (event) => this.key(event), ...rows, results, measures, this.status, this.notices.element);
    this.toolbar.choose("Brush");
    this.saver.welcome();
    this.timeline.go(0);
    this.follower.update();
    this.previewer.update();

    listen("change:drifters", () => this.refresh());
    listen("change:saved", () => this.saver.saved());
    listen("comm_live_update", () => this.saver.kernelChanged());
    listen("change:drawing", () => {
      const drawing = model.get("drawing");
      if (drawing !== this.editor.committed) this.open(drawing);
    });
  }

  toolRow() {
    const { editor } = this;
    const hints = Object.fromEntries(Object.entries(this.tools).map(([name, { hint }]) => [name, hint]));
    this.toolbar = switches(hints, (name) => {
      this.tools.Polygon.close();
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
      this.finishEdits();
      editor.choose(this.regions.selectedIndex);
    };
    const add = button("New region", "For another thing, which moves on its own", () => {
      this.finishEdits();
      editor.addRegion();
    });
    const remove = button("Delete", "Delete the chosen region", () => editor.deleteRegion());
    const resize = (power) => editor.setKeyframe({ ...editor.pin(), scale: 2 ** power });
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
    this.shadow = button("Shadow", "The clicked object takes its shadow with it", () => {
      editor.changeRegion({ shadow: editor.region.shadow === false }).commit();
    });
    const overTime = [this.size, this.unkey, group(this.starts, this.ends), this.shadow];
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
    this.previewer.frameChanged();
    this.refresh();
  }

  /** Make what is on screen part of the drawing, before that is saved or filled. */
  finishEdits() {
    this.tools.Polygon.close();
    this.editor.commit();
  }

  /** Take up another drawing. The present one stays behind Undo, and among the backups if it is unsaved. */
  open(drawing) {
    this.finishEdits();
    this.saver.backups.startAnother();
    this.editor.show(drawing).commit();
  }

  committed() {
    this.saver.edited();
    this.model.set("drawing", this.editor.committed);
    this.model.save_changes();
    this.follower.update();
    this.previewer.edited();
  }

  close() {
    this.finishEdits();
    this.timeline.pause();
    this.previewer.stop();
    for (const kind of ["follow", "frames"]) this.kernel.forget(kind);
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
    const fill = draft || recipe !== committed ? null : this.previewer.fill; // it would cover an edit under way
    this.stage.pictures = { left: this.image, right: fill?.image, hole, names: ["mask", fill?.name] };
    const caveat = this.follower.isDue ? ", until the clicks are followed" : "";
    this.coverage.textContent = `This frame: ${percent(hole.coverage())} of the sphere${caveat}.`;
    this.updateControls();
    this.stage.draw();
  }

  updateControls() {
    const { recipe, region, frame, chosen, placing, done, undone } = this.editor;
    [this.undo.disabled, this.redo.disabled] = [!done.length, !undone.length];
    this.unkey.disabled = !region.keyframes.some((each) => each.frame === frame);
    this.size.control.disabled = region.shapes.every(({ erase }) => erase) || !isPresent(region, frame);
    this.grow.set(recipe.grow);
    this.size.set(Math.log2(placing.scale));
    press(this.starts, frame > 0 && region.first === frame);
    press(this.ends, region.last === frame);
    this.shadow.disabled = !region.prompts;
    press(this.shadow, Boolean(region.prompts) && region.shadow !== false);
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

function render(model, el, listen) {
  const host = el.appendChild(element("div", { className: "daovi-studio" }));
  host.dataset.lmSuppressShortcuts = "true";
  host.studio = new Studio(host, model, listen);
  return () => host.studio.close();
}
