// A perspective view beside the flat panorama, with a wipe between two pictures.

const JUMPS = { Front: [0, 0], Seam: [180, 0], Nadir: [0, -90], Zenith: [0, 90] };
const FOV_RANGE = [10, 140];

/** One of the two canvases. Positions on it run from 0 to 1 each way. */
class Pane {
  constructor(stage, name, label) {
    this.stage = stage;
    this.isView = name === "view";
    this.canvas = element("canvas", { className: name, tabIndex: 0, role: "application", ariaLabel: label });
    this.context = this.canvas.getContext("2d");
  }

  get span() {
    const across = this.isView ? Math.tan((this.stage.fov / 2) * RAD) : 0;
    return [across, across * (this.canvas.clientHeight / this.canvas.clientWidth || 2 / 3)];
  }

  positionOf(event) {
    const box = this.canvas.getBoundingClientRect();
    return [(event.clientX - box.left) / box.width, (event.clientY - box.top) / box.height];
  }

  directionAt([x, y]) {
    if (!this.isView) return direction([360 * x - 180, clamp(90 - 180 * y, -90, 90)]);
    const [across, down] = this.span;
    return unit(outOf(this.stage.camera, [(2 * x - 1) * across, (2 * y - 1) * down, 1]));
  }

  /** Draw the great circles through some directions. */
  trace(points, colour = "white") {
    const { context } = this;
    const [{ width, height }, { camera }, [across, down]] = [this.canvas, this.stage, this.span];
    context.beginPath();
    let last = null;
    for (const point of along(points, 2)) {
      const [[lon, lat], [x, y, z]] = [lonlat(point), into(camera, point)];
      const flat = [lon / 360 + 0.5, 0.5 - lat / 180];
      const at = this.isView ? z > 0.05 && [x / z / across / 2 + 0.5, y / z / down / 2 + 0.5] : flat;
      const joined = last && at && (this.isView || Math.abs(at[0] - last[0]) < 0.4);
      if (at) context[joined ? "lineTo" : "moveTo"](at[0] * width, at[1] * height);
      last = at;
    }
    this.stroke(colour);
  }

  stroke(colour) {
    for (const [strokeStyle, width] of [["#0006", 3], [colour, 1.2]]) {
      Object.assign(this.context, { strokeStyle, lineWidth: width * devicePixelRatio, lineCap: "round" }).stroke();
    }
  }

  drawWipe(wipe, names) {
    const { context } = this;
    const [{ width, height }, scale] = [this.canvas, devicePixelRatio];
    context.beginPath();
    context.moveTo(wipe * width, 0);
    context.lineTo(wipe * width, height);
    if (wipe > 0 && wipe < 1) this.stroke("white");
    context.font = `${12 * scale}px system-ui, sans-serif`;
    names.forEach((name, side) => {
      if (wipe === side) return;
      const length = context.measureText(name).width + 10 * scale;
      const x = side ? width - length - 4 * scale : 4 * scale;
      Object.assign(context, { fillStyle: "#000a" }).fillRect(x, 4 * scale, length, 19 * scale);
      Object.assign(context, { fillStyle: "white" }).fillText(name, x + 5 * scale, 18 * scale);
    });
  }
}

/**
 * `pictures` is `{left, right, hole, names}`. A `tool`, if set, takes the left button: its `down(direction, pane)`
 * returns `{move, up}`. `overlay(pane)` draws on top.
 */
class Stage {
  constructor(aim, tint = 0) {
    Object.assign(this, { aim, tint, fov: 100, wipe: 0.5, pictures: null, tool: null, overlay: () => {} });
    Projector.shared();
    this.view = new Pane(this, "view", "Perspective view: drag or use the arrow keys to look round");
    this.flat = new Pane(this, "flat", "The whole panorama");
    this.element = element("div", { className: "stage" }, this.view.canvas, this.flat.canvas);
    this.wiper = slider("Wipe", { min: 0, max: 1, step: 0.01, value: 0.5 }, () => "", (wipe) => this.set({ wipe }));
    this.wiper.classList.add("wiper");
    this.layout = switches(
      { Both: "The view and the panorama", View: "The view alone", Flat: "The panorama alone" },
      (layout) => (this.element.dataset.layout = layout),
    );
    this.layout.choose("Both");
    const jumps = Object.entries(JUMPS).map(([name, to]) =>
      button(name, `Look at the ${name.toLowerCase()}`, () => this.set({ aim: to })),
    );
    this.jumps = group(...jumps);
    this.zoomer = group(button("−", "Zoom out", () => this.zoom(1.25)), button("+", "Zoom in", () => this.zoom(0.8)));
    const resized = new ResizeObserver(() => this.set({}));
    for (const pane of [this.view, this.flat]) {
      resized.observe(pane.canvas);
      this.listen(pane);
    }
  }

  get camera() {
    return axes(...this.aim);
  }

  /** Change some fields, and draw once before the screen next refreshes. */
  set(changes) {
    Object.assign(this, changes);
    this.pending ??= requestAnimationFrame(() => {
      this.pending = null;
      this.draw();
    });
  }

  zoom(factor) {
    this.set({ fov: clamp(this.fov * factor, ...FOV_RANGE) });
  }

  turn(right, up) {
    this.set({ aim: [wrap(this.aim[0] + right), clamp(this.aim[1] + up, -90, 90)] });
  }

  /** Returns whether the key was its own. */
  key(event) {
    const step = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] }[event.key];
    const factor = !event.ctrlKey && !event.metaKey && { "+": 0.8, "=": 0.8, "-": 1.25 }[event.key];
    if (step) this.turn(...step.map((sign) => (sign * this.fov) / 12));
    if (factor) this.zoom(factor);
    return Boolean(step || factor);
  }

  listen(pane) {
    const { canvas } = pane;
    let drag = null;
    canvas.onpointerdown = (event) => {
      if (drag) return;
      canvas.focus({ preventScroll: true });
      canvas.setPointerCapture(event.pointerId);
      const at = pane.positionOf(event);
      const drawing = this.tool && event.button === 0 && !event.shiftKey;
      drag = { id: event.pointerId, ...(drawing ? this.tool.down(pane.directionAt(at), pane) : this.grab(pane, at)) };
    };
    canvas.onpointermove = (event) => {
      const at = pane.positionOf(event);
      if (drag?.id === event.pointerId) drag.move?.(pane.directionAt(at), at);
      canvas.style.cursor = this.tool ? "crosshair" : this.onWipe(pane, at) ? "ew-resize" : "grab";
      if (this.tool) this.set({ hover: pane.directionAt(at) });
    };
    canvas.onpointerup = canvas.onpointercancel = (event) => {
      if (drag?.id !== event.pointerId) return;
      drag.up?.();
      drag = null;
    };
    canvas.onpointerleave = () => this.set({ hover: null });
    canvas.onmousedown = canvas.oncontextmenu = (event) => {
      event.preventDefault();
      event.stopPropagation();
    };
    // The wheel scrolls the page past the picture, until the picture is clicked.
    canvas.onwheel = (event) => {
      if (!canvas.matches(":focus") && !event.ctrlKey) return;
      event.preventDefault();
      this.zoom(Math.exp(clamp(event.deltaY, -100, 100) / 600));
    };
  }

  onWipe(pane, [x]) {
    return Boolean(this.pictures?.right) && Math.abs(x - this.wipe) * pane.canvas.clientWidth < 6;
  }

  /** A drag with no tool: it moves the wipe, turns the view, or aims it from the flat panorama. */
  grab(pane, start) {
    if (this.onWipe(pane, start)) return { move: (_, [x]) => this.set({ wipe: clamp(x, 0, 1) }) };
    if (!pane.isView) {
      const move = (towards) => this.set({ aim: lonlat(towards) });
      move(pane.directionAt(start));
      return { move };
    }
    const move = (_, at) => {
      const [across, down] = pane.span.map((tangent) => (2 * Math.atan(tangent)) / RAD);
      this.turn((start[0] - at[0]) * across, (at[1] - start[1]) * down);
      start = at;
    };
    return { move };
  }

  draw() {
    if (!this.pictures) return;
    const { camera, wipe, tint, view, flat } = this;
    this.wiper.set(wipe);
    this.wiper.hidden = !this.pictures.right;
    for (const pane of [view, flat].filter(({ canvas }) => canvas.clientWidth && canvas.clientHeight)) {
      for (const [side, shown] of [["width", pane.canvas.clientWidth], ["height", pane.canvas.clientHeight]]) {
        const pixels = Math.round(shown * devicePixelRatio);
        if (pane.canvas[side] !== pixels) pane.canvas[side] = pixels;
      }
      Projector.shared().draw(pane.context, { ...this.pictures, camera, wipe, tint, span: pane.span });
      if (pane === flat && view.canvas.clientWidth) {
        flat.trace([[0, 0], [1, 0], [1, 1], [0, 1], [0, 0]].map((corner) => view.directionAt(corner)), "#7fd4ff");
      }
      if (this.pictures.right) pane.drawWipe(wipe, this.pictures.names);
      this.overlay(pane);
    }
  }
}
