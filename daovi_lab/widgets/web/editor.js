// The recipe being edited, with its history. Every edit makes a new recipe and leaves the old one whole.

const tidy = (value) => Math.round(value * 100) / 100;
const place = (v) => lonlat(v).map(tidy);
const isEmpty = (region) => !region.shapes.length && !region.prompts;

/** JSON that is the same for equal values, whether they were made here or in Python, which orders keys and adds nulls. */
function canonical(value, ignored = []) {
  return JSON.stringify(value, (_, part) => {
    if (!part || typeof part !== "object" || Array.isArray(part)) return part;
    const keys = Object.keys(part).filter((key) => part[key] != null && !ignored.includes(key));
    return Object.fromEntries(keys.sort().map((key) => [key, part[key]]));
  });
}

/** What the user has drawn, as text to compare. */
const essence = (recipe) =>
  canonical({ ...recipe, regions: recipe.regions.filter((region) => !isEmpty(region)) }, ["track", "version"]);

class Editor {
  /** `onchange()` is called for every change, and `oncommit()` when one is finished. `say(text)` tells the user. */
  constructor(recipe, { painter, growth, say, onchange, oncommit }) {
    Object.assign(this, { painter, growth, say, onchange, oncommit });
    Object.assign(this, { chosen: 0, frame: 0, draft: null, undone: [], done: [] });
    this.recipe = this.committed = Editor.withARegion(recipe);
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

  choose(index) {
    this.chosen = index;
    this.onchange();
  }

  change(fields) {
    return this.show({ ...this.recipe, ...fields });
  }

  changeRegion(fields) {
    return this.change({ regions: this.recipe.regions.with(this.chosen, { ...this.region, ...fields }) });
  }

  commit() {
    if (this.recipe === this.committed) return;
    if (canonical(this.recipe) === canonical(this.committed)) return void this.show(this.committed);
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
    const [{ first, last }, { frame }] = [this.region, this];
    if (isPresent(this.region, frame)) return;
    this.changeRegion(frame < first ? { first: frame } : { last: frame });
    const change = frame < first ? `starts in frame ${frame}, not ${first}` : `ends in frame ${frame}, not ${last}`;
    this.say(`This region now ${change}. For another thing, Undo and press New region.`);
  }

  sketch(shape) {
    this.draft = shape && { index: this.chosen, shape };
    this.onchange();
  }

  addShape(shape) {
    this.makePresent();
    this.draft = null;
    const isFirst = !this.region.shapes.length && !shape.erase;
    this.changeRegion({ shapes: [...this.region.shapes, shape] });
    // Only a keyframe can record in the file that a region was drawn in a later frame.
    if (isFirst && this.frame > 0 && !this.region.keyframes.length) this.pinAt(this.frame);
    this.commit();
  }

  /** A click belongs to the chosen region's object. If that region was drawn by hand, it begins another. */
  addPrompt(prompt) {
    const { regions } = this.recipe;
    if (prompt.erase) {
      const followed = regions.filter((region) => region.prompts && isPresent(region, this.frame));
      const region = followed.includes(this.region) ? this.region : followed.at(-1);
      if (!region) return this.say("No object is followed in this frame. Click one with Object first.");
      this.chosen = regions.indexOf(region);
    } else if (!this.region.prompts && this.region.shapes.length) {
      this.chosen = regions.length;
      this.show(Editor.withNewRegion(this.recipe));
    }
    // A tracked outline is tight, so it needs more than the default growth of a drawing.
    const isFirst = !regions.some(({ prompts }) => prompts);
    if (isFirst && this.recipe.grow === this.growth.drawn) this.change({ grow: this.growth.tracked });
    this.makePresent();
    const { prompts, track } = this.region;
    const stale = track && { ...track, of: "" }; // it shows until the new one comes
    const added = [...(prompts ?? []), { frame: this.frame, ...prompt }];
    const [whole, shadow] = [this.region.whole ?? true, this.region.shadow ?? true];
    this.changeRegion({ prompts: added, whole, shadow, track: stale }).commit();
  }

  /** Give regions what was found for their prompts. */
  setTracks(asked, tracks) {
    const request = ({ prompts, first, last }) => canonical([prompts, first, last]);
    const found = new Map(asked.map((region, index) => [request(region), tracks[index]]));
    this.replaceTracks((region) => found.get(request(region)) ?? region.track);
  }

  dropStaleTracks() {
    this.replaceTracks(({ track }) => (track?.of ? track : null));
  }

  /** This is no step for Undo, and leaves an edit that is under way as it is. */
  replaceTracks(trackOf) {
    const withTracks = (recipe) => {
      const regions = recipe.regions.map((each) => (each.prompts ? { ...each, track: trackOf(each) } : each));
      return { ...recipe, regions };
    };
    const underWay = this.recipe !== this.committed && withTracks(this.recipe);
    this.settle(withTracks(this.committed));
    if (underWay) this.show(underWay);
  }

  /** Choose the region within `reach` degrees of a direction, and say whether one is. The chosen one comes first. */
  chooseAt(v, reach) {
    const places = [v, ...circle(v, reach / 2), ...circle(v, reach)].map(lonlat);
    const covers = (region) => {
      if (!isPresent(region, this.frame)) return false;
      const raster = this.painter.region(region, this.frame);
      const at = ([lon, lat]) => raster.nextRow(lat) * raster.width + (raster.nextColumn(lon) % raster.width);
      return places.some((each) => raster.data[at(each)]);
    };
    const found = covers(this.region) ? this.chosen : this.recipe.regions.findIndex(covers);
    if (found >= 0) this.choose(found);
    return found >= 0;
  }

  /** The chosen region's pose and scale now. Its first move also pins it where, and when, it was drawn. */
  pin() {
    const { keyframes: [only, another], anchor, first } = this.region;
    const unmoved = only && !another && only.scale === 1 && !only.turn && String(only.centre) === String(anchor);
    if (!only || unmoved) this.pinAt(only?.frame ?? first);
    return this.placing;
  }

  pinAt(frame) {
    const anchor = place(this.painter.region(this.region, this.frame).middle());
    this.changeRegion({ anchor, keyframes: [{ frame, centre: anchor, scale: 1, turn: 0 }] });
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
