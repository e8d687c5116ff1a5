// What a drag on the picture does. `down(direction, pane)` returns the drag's `move(direction)` and `up()`.

const UPRIGHT_UP_TO = 60; // degrees of latitude; nearer a pole, keeping a region upright would spin it

function makeTools(editor, stage, brushRadius) {
  const own = (v) => place(editor.placing.back(v));
  const ownSize = (degrees, most) => tidy(clamp(degrees / editor.placing.scale, 0.05, most));
  const onePixel = (pane) => (pane.isView ? stage.fov : 360) / pane.canvas.clientWidth;

  /** A drag that makes one shape, or none if it is never more than a click. */
  const drawing = (shapeAt, first = null) => {
    let shape = first;
    editor.sketch(shape);
    return {
      move: (v) => editor.sketch((shape = shapeAt(v, shape))),
      up: () => (shape ? editor.addShape(shape) : editor.sketch(null)),
    };
  };

  const brush = (erase, hint) => ({
    hint,
    down(start, pane) {
      if (erase && (isEmpty(editor.region) || !isPresent(editor.region, editor.frame))) {
        editor.say("The chosen region has nothing to erase in this frame.");
        return {};
      }
      let last = start;
      const extend = (v, shape) => {
        if (angle(last, v) < Math.max(onePixel(pane), brushRadius() / 8)) return shape;
        return { ...shape, points: [...shape.points, own((last = v))] };
      };
      return drawing(extend, { kind: "stroke", points: [own(start)], radius: ownSize(brushRadius(), 90), erase });
    },
    overlay: (pane) => stage.hover && pane.trace(circle(stage.hover, brushRadius())),
  });

  /** `placing` is that of the region, unless the box is for the tracker and belongs to one frame. */
  const box = (start, pane, placing = editor.placing) => (end) => {
    if (angle(start, end) < 2 * onePixel(pane)) return null;
    const centre = unit(mix(start, 1, end, 1));
    const upright = axes(...lonlat(centre));
    const at = axes(...lonlat(centre), pane.isView ? bearing(upright, stage.camera[0]) : 0);
    const [x, y, z] = into(at, end);
    const side = (half) => tidy(clamp((2 * Math.atan2(Math.abs(half), z)) / RAD / placing.scale, 0.05, 170));
    const middle = place(placing.back(centre));
    const turn = tidy(bearing(axes(...middle), placing.back(outOf(at, polar(1, 0)))));
    return { kind: "box", centre: middle, width: side(x), height: side(y), turn, erase: false };
  };

  let boxed = null;
  const pointer = (erase, hint) => ({
    hint,
    down: (start, pane) => ({
      move: (v) => (boxed = erase ? null : box(start, pane, placingAt({ keyframes: [] }))(v)),
      up() {
        editor.addPrompt(boxed ? { box: boxed, erase } : { point: place(start), erase });
        boxed = null;
      },
    }),
    overlay(pane) {
      const prompts = (editor.region.prompts ?? []).filter(({ frame }) => frame === editor.frame);
      for (const { box, point, erase } of boxed ? [...prompts, { box: boxed }] : prompts) {
        const line = box ? [...directionsOf(box), directionsOf(box)[0]] : circle(direction(point), 3 * onePixel(pane));
        pane.trace(line, erase ? "#ff453a" : "#30d158");
      }
    },
  });

  let corners = [];
  const polygon = {
    hint: "Click each corner. Click the first or the last again, or press Enter, to close it. Esc drops it.",
    down(v, pane) {
      const repeats = corners.length && [corners[0], corners.at(-1)].some((c) => angle(c, v) < 6 * onePixel(pane));
      if (repeats) polygon.finish();
      else corners.push(v);
      stage.set({});
      return {};
    },
    finish() {
      if (corners.length < 3) return;
      editor.addShape({ kind: "polygon", points: corners.map(own), erase: false });
      polygon.drop();
    },
    /** Keep it if it has corners enough. */
    close() {
      polygon.finish();
      polygon.drop();
    },
    drop() {
      corners = [];
      stage.set({});
    },
    undo: () => corners.pop(),
    overlay(pane) {
      if (!corners.length) return;
      pane.trace(stage.hover ? [...corners, stage.hover] : corners);
      pane.trace(circle(corners[0], 4 * onePixel(pane)));
    },
  };

  const move = {
    hint: "Go to another frame and drag a region: that sets a keyframe, and it travels there along a great circle.",
    down(start, pane) {
      const isGrabbed = editor.chooseAt(start, editor.recipe.grow + 6 * onePixel(pane));
      if (!isGrabbed || editor.region.shapes.every(({ erase }) => erase)) {
        editor.say(isGrabbed ? "A followed object moves by itself." : "There is nothing to move here in this frame.");
        return {};
      }
      let before = null;
      const drag = (end) => {
        const { pose, scale } = (before ??= editor.pin());
        const [from, to] = [start, end].map((v) => axes(...lonlat(v)));
        const shortest = (at, other, flip) => compose(at, axes(0, 0, bearing(at, other[2]) + flip));
        const level = [start, end, pose[2]].every((v) => Math.abs(lonlat(v)[1]) < UPRIGHT_UP_TO);
        const [a, b] = level ? [from, to] : [shortest(from, to, 0), shortest(to, from, 180)];
        const moved = pose.map((axis) => outOf(b, into(a, axis)));
        const turn = bearing(axes(...lonlat(pose[2])), pose[0]);
        editor.setKeyframe({ pose: level ? axes(...lonlat(moved[2]), turn) : moved, scale });
      };
      return { move: drag, up: () => editor.commit() };
    },
  };

  return {
    Look: { hint: "Drag to look round. With any other tool, hold Shift or use the right button." },
    Brush: brush(false, "Paint in either picture. The brush is round on the sphere. Shift-drag looks round."),
    Erase: brush(true, "Rub out part of the chosen region."),
    Cap: {
      hint: "Drag from the centre of a disc to its rim.",
      down: (start, pane) =>
        drawing((v) => {
          const cap = { kind: "cap", centre: own(start), radius: ownSize(angle(start, v), 90), erase: false };
          return angle(start, v) < 2 * onePixel(pane) ? null : cap;
        }),
    },
    Box: { hint: "Drag from corner to corner.", down: (start, pane) => drawing(box(start, pane)) },
    Polygon: polygon,
    Move: move,
    Object: pointer(false, "Click an object or box it, and it is followed. Its shadow, or another, needs a New region."),
    "Not it": pointer(true, "Click what the followed object should leave out, in any frame."),
  };
}
