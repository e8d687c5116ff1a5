// The recipe being edited, with its history. Every edit makes a new recipe and leaves the old one whole.

const tidy = (value) => Math.round(value * 100) / 100;
const place = (v) => lonlat(v).map(tidy);

class Editor {
  /** `onchange()` is called for every change, and `oncommit()` when one is finished. */
  constructor(recipe, painter, onchange, oncommit) {
    Object.assign(this, { painter, onchange, oncommit, chosen: 0, frame: 0, draft: null, undone: [], done: [] });
    this.recipe = this.committed = Editor.withARegion(recipe);
    this.drawnAt = new WeakMap(); // by a region's first shape: the frame in which it was drawn
  }

  static withARegion(recipe) {
    return recipe.regions.length ? recipe : Editor.withNewRegion(recipe);
  }

  static withNewRegion(recipe) {
    let number = recipe.regions.length + 1;
    while (recipe.regions.some(({ name }) => name === `region ${number}`)) number++;
    const region = { name: `region ${number}`, shapes: [], keyframes: [], first: 0 };
    return { ...recipe, regions: [...recipe.regions, region] };
  }

  get region() {
    return this.recipe.regions[this.chosen];
  }

  get placing() {
    return placingAt(this.region, this.frame);
  }

  show(recipe) {
    this.recipe = Editor.withARegion(recipe);
    this.chosen = Math.min(this.chosen, this.recipe.regions.length - 1);
    this.onchange();
    return this;
  }

  change(fields) {
    return this.show({ ...this.recipe, ...fields });
  }

  changeRegion(fields) {
    return this.change({ regions: this.recipe.regions.with(this.chosen, { ...this.region, ...fields }) });
  }

  commit() {
    if (this.recipe === this.committed) return;
    this.done.push(this.committed);
    this.undone = [];
    this.settle(this.recipe);
  }

  settle(recipe) {
    this.committed = this.show(recipe).recipe;
    this.oncommit();
  }

  travel(from, to) {
    if (!from.length) return;
    to.push(this.committed);
    this.settle(from.pop());
  }

  undo() {
    this.travel(this.done, this.undone);
  }

  redo() {
    this.travel(this.undone, this.done);
  }

  addRegion() {
    this.chosen = this.recipe.regions.length;
    this.show(Editor.withNewRegion(this.recipe)).commit();
  }

  deleteRegion() {
    this.change({ regions: this.recipe.regions.toSpliced(this.chosen, 1) }).commit();
  }

  /** Bring the chosen region's span round the present frame: what is drawn must show. */
  makePresent() {
    const { first, last } = this.region;
    if (isPresent(this.region, this.frame)) return;
    this.changeRegion({ first: Math.min(first, this.frame), last: last == null ? null : Math.max(last, this.frame) });
  }

  sketch(shape) {
    if (shape) this.makePresent();
    this.draft = shape && { region: this.region, shape };
    this.onchange();
  }

  addShape(shape) {
    this.makePresent();
    this.draft = null;
    this.drawnAt.set(shape, this.frame);
    this.changeRegion({ shapes: [...this.region.shapes, shape] }).commit();
  }

  addPrompt(prompt) {
    const { prompts, track } = this.region;
    if (prompt.erase && !prompts) return;
    this.makePresent();
    const stale = track && { ...track, of: "" }; // it shows until the new one comes
    this.changeRegion({ prompts: [...(prompts ?? []), { frame: this.frame, ...prompt }], track: stale }).commit();
  }

  /** Give regions what was found for their prompts. That is no step for Undo. */
  setTracks(asked, tracks) {
    const withTracks = (recipe) => {
      const regions = recipe.regions.map((region) => {
        const track = region.prompts && tracks[asked.findIndex(({ prompts }) => JSON.stringify(prompts) === JSON.stringify(region.prompts))];
        return track ? { ...region, track } : region;
      });
      return { ...recipe, regions };
    };
    const underWay = this.recipe !== this.committed && withTracks(this.recipe);
    this.settle(withTracks(this.committed));
    if (underWay) this.show(underWay);
  }

  /** Choose the region that covers a direction, if any does; the chosen one has the first say. */
  chooseAt(v) {
    const covers = (region) => {
      if (!isPresent(region, this.frame)) return false;
      const [raster, [lon, lat]] = [this.painter.region(region, this.frame), lonlat(v)];
      return raster.data[raster.nextRow(lat) * raster.width + (raster.nextColumn(lon) % raster.width)];
    };
    const found = this.recipe.regions.findIndex(covers);
    if (!covers(this.region) && found >= 0) this.chosen = found;
  }

  /** The chosen region's pose and scale now. Its first move also pins it where, and when, it was drawn. */
  pin() {
    if (!this.region.keyframes.length) {
      const anchor = place(this.painter.region(this.region, this.frame).middle());
      const frame = this.drawnAt.get(this.region.shapes[0]) ?? this.region.first;
      this.changeRegion({ anchor, keyframes: [{ frame, centre: anchor, scale: 1, turn: 0 }] });
    }
    return this.placing;
  }

  setKeyframe({ pose, scale }) {
    const [{ frame }, centre] = [this, place(pose[2])];
    const keyframe = { frame, centre, scale: tidy(scale), turn: tidy(bearing(axes(...centre), pose[0])) };
    const others = this.region.keyframes.filter((each) => each.frame !== frame);
    const anchor = this.region.anchor ?? this.region.keyframes[0].centre;
    this.changeRegion({ anchor, keyframes: [...others, keyframe].sort((a, b) => a.frame - b.frame) });
  }

  removeKeyframe() {
    const anchor = this.region.anchor ?? this.region.keyframes[0].centre;
    const keyframes = this.region.keyframes.filter(({ frame }) => frame !== this.frame);
    this.changeRegion({ anchor, keyframes }).commit();
  }
}
