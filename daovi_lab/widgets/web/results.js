// What the kernel makes of the drawing: the tracks of clicked objects, a preview, and figures for the whole clip.

const QUIET = 350; // milliseconds without an edit before the kernel is put to work
const percent = (share) => `${(100 * share).toFixed(share < 0.1 ? 1 : 0)}%`;

/** Keeps the tracks up to date with the clicks. */
class Follower {
  constructor(studio) {
    Object.assign(this, { studio, wanted: "[]", busy: false, error: null });
  }

  /** Whether a clicked object lacks its track, so that the mask on screen is not yet the one that would be used. */
  get isDue() {
    const end = this.studio.timeline.count - 1;
    const covers = ({ track, first, last, shadow }) =>
      track?.of &&
      (shadow === false || track.shadows) &&
      track.first <= first && track.first + track.outlines.length > Math.min(last ?? end, end);
    return this.studio.editor.committed.regions.some((region) => region.prompts && !covers(region));
  }

  update() {
    const { regions } = this.studio.editor.committed;
    const clicked = regions.flatMap(({ prompts, first, last }, i) => (prompts ? [[i, prompts, first, last]] : []));
    const wanted = canonical(clicked);
    const isNew = wanted !== this.wanted;
    this.wanted = wanted;
    if (isNew || (this.isDue && !this.busy && !this.error)) this.start();
  }

  start() {
    const { studio } = this;
    const { committed: drawing, frame } = studio.editor;
    if (this.busy) studio.say("");
    studio.kernel.forget("follow");
    studio.notices.clear("track");
    [this.busy, this.error] = [this.wanted !== "[]", null];
    if (!this.busy) return;
    const wasDue = this.isDue;
    if (wasDue) studio.say("Finding the object… The first time, this downloads a model of 150 MB.");
    studio.kernel.ask("follow", { drawing, frame }, ({ more, tracks, message, warnings, error }) => {
      this.busy = Boolean(more);
      if (error) return this.fail(error);
      if (message) studio.say(message);
      if (!more && wasDue) studio.say("Followed. Where it is wrong, click in that frame, or drag a box to start afresh.");
      if (warnings?.length) this.warn(warnings);
      if (tracks) studio.editor.setTracks(drawing.regions, tracks);
    });
  }

  fail(error) {
    const { studio } = this;
    this.error = error;
    const retry = button("Try again", "Follow the clicked objects", () => this.start());
    studio.notices.show("track", [`The clicks are not followed: ${error}`, retry]);
    studio.say("The clicks are kept. Undo takes them back.");
    studio.editor.dropStaleTracks();
  }

  warn(warnings) {
    const { studio } = this;
    const lines = warnings.map(({ region, frame, text }) => {
      const look = () => {
        studio.editor.choose(region);
        studio.timeline.seek(frame);
      };
      return [`${text}.`, button(`Go to frame ${frame}`, "Look at it, and click to correct it", look)];
    });
    studio.notices.show("track", ...lines);
  }
}

/** Keeps the preview and the clip's figures up to date. `fill` is the preview, once there is one. */
class Previewer {
  constructor(studio) {
    Object.assign(this, { studio, isOn: false, fill: null, inFull: null, surveying: null, surveyed: null });
    this.figures = element("span");
    this.toggle = button("Preview", "A quick draft of the fill, made again after each change", () => {
      this.turn(!this.isOn, false);
    });
    const full = button("Full quality", "Fill this frame with the real method, which takes longer", () => {
      this.turn(true, true);
    });
    this.buttons = group(this.toggle, full);
  }

  /** What a preview is of. Tracks are left out, so a wish for full quality outlasts the wait for them. */
  get subject() {
    return `${this.studio.editor.frame} ${essence(this.studio.editor.committed)}`;
  }

  turn(isOn, full) {
    const { studio } = this;
    studio.finishEdits();
    if (isOn) studio.timeline.pause();
    if (isOn && !this.isOn) studio.stage.wipe = 0; // all of the fill shows
    press(this.toggle, (this.isOn = isOn));
    this.inFull = full ? this.subject : null;
    const { isDue, error } = studio.follower;
    if (!isOn) studio.say("");
    else if (isDue && error) studio.say(`There is no preview until the clicks are followed: ${error}`, true);
    else if (isDue) studio.say("The preview comes once the clicked object has been followed…");
    // A survey starts with the draft, which is worth waiting for.
    this.update(0, isOn && !full && this.surveying === this.subject);
  }

  edited() {
    this.surveyed = null;
    this.update();
  }

  frameChanged() {
    if (this.isOn || (this.surveyed && !this.isSurveyed)) this.update();
  }

  /** Once things are quiet, ask for the preview if one is wanted, and then for the clip's figures. */
  update(delay = QUIET, keepSurvey = false) {
    this.stop(keepSurvey);
    if (!this.isSurveyed) this.figures.textContent = "";
    this.fill = null;
    this.studio.refresh();
    if (!this.studio.follower.isDue) this.timer = setTimeout(() => (this.isOn ? this.preview() : this.survey()), delay);
  }

  stop(keepSurvey = false) {
    clearTimeout(this.timer);
    this.timer = null;
    this.studio.kernel.forget("preview");
    if (!keepSurvey) this.studio.kernel.forget("survey");
  }

  preview() {
    const { studio, timer } = this;
    const [{ committed: drawing, frame }, full] = [studio.editor, this.inFull === this.subject];
    if (!full) this.inFull = null;
    studio.say(full ? "Filling this frame in full…" : "Drafting…");
    studio.kernel.ask("preview", { drawing, frame, full }, async ({ message, error }, [file] = []) => {
      const image = file && (await picture(file));
      if (timer !== this.timer) return;
      this.fill = image && { image, name: full ? "filled" : "draft" };
      studio.say(error ?? message, Boolean(error));
      studio.refresh();
      this.survey();
    });
  }

  /** Whether the figures shown hold for this frame. A long clip is surveyed only round one. */
  get isSurveyed() {
    const { frame } = this.studio.editor;
    return this.surveyed?.[0] <= frame && frame <= this.surveyed[1];
  }

  survey() {
    if (this.isSurveyed) return;
    const { studio } = this;
    const [{ committed: drawing, frame }, end] = [studio.editor, studio.timeline.count - 1];
    this.surveying = this.subject;
    this.figures.textContent = "Finding what other frames see…";
    studio.kernel.ask("survey", { drawing, frame }, ({ span = [0, end], coverage, unseen, error }) => {
      const [first, last] = (this.surveyed = span);
      const frames = last - first === end ? "Whole clip" : `Frames ${first} to ${last}`;
      const never = `About ${Math.round(100 * unseen)}% of the hole is never seen.`;
      this.figures.textContent = coverage ? `${frames}: ${percent(coverage)} on average. ${never}` : "";
      if (error) studio.say(error, true);
    });
  }
}
