// The element that `Viewer` writes. It needs no kernel, so it also works in a saved notebook and in the book.

function decoded(address) {
  const text = atob(address.slice(address.indexOf(",") + 1));
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return createImageBitmap(new Blob([bytes]));
}

/** A layer's frame. One that has a `patch` keeps only that part, and takes the rest from the first layer. */
async function frameOf(layers, layer, frame) {
  const { picture, patch } = layers[layer].frames[frame];
  if (!patch) return decoded(picture);
  const [own, part, base] = await Promise.all([decoded(picture), decoded(patch), frameOf(layers, 0, frame)]);
  const context = element("canvas", { width: own.width, height: own.height }).getContext("2d");
  for (const [image, operation] of [[own, "copy"], [part, "destination-in"], [base, "destination-over"]]) {
    Object.assign(context, { globalCompositeOperation: operation }).drawImage(image, 0, 0);
  }
  return context.canvas;
}

function buildViewer(host, { layers, holes, aim, aims, styles, ...timing }) {
  const stage = new Stage(aim);
  const sides = layers.length > 1 ? [0, layers.length - 1] : [0];
  let [outlined, latest] = [true, null];

  const timeline = new Timeline(timing, async (frame) => {
    const ticket = (latest = {});
    const wanted = [outlined && holes ? decoded(holes[frame]) : null, ...sides.map((n) => frameOf(layers, n, frame))];
    const [hole, left, right] = await Promise.all(wanted);
    if (ticket === latest) stage.set({ pictures: { left, right, hole, names: sides.map((n) => layers[n].name) } });
  });

  const chooser = (ariaLabel, side) => {
    const select = element("select", { ariaLabel }, ...layers.map(({ name }) => element("option", {}, name)));
    select.selectedIndex = sides[side];
    select.onchange = () => {
      sides[side] = select.selectedIndex;
      timeline.go(timeline.frame);
    };
    return select;
  };
  const outline = button("Outline", "Mark the edge of the hole", () => {
    press(outline, (outlined = !outlined));
    timeline.go(timeline.frame);
  });
  press(outline, outlined);
  const toHole = () => stage.set({ aim: aims[timeline.frame] ?? aim });
  if (holes) stage.jumps.prepend(button("Hole", "Look at this frame's largest hole", toHole));
  const wipe = layers.length > 2 ? group(chooser("Left", 0), stage.wiper, chooser("Right", 1)) : stage.wiper;

  const controls = row(stage.jumps, stage.zoomer, stage.layout, holes && outline, wipe);
  mount(host, styles, (event) => stage.key(event) || timeline.key(event), stage.element, timeline.element, controls);
  timeline.go(timeline.frame);
}

if (!customElements.get("daovi-viewer-1")) {
  customElements.define(
    "daovi-viewer-1",
    class extends HTMLElement {
      connectedCallback() {
        // If this fails there is no shadow tree, and the still picture inside stays in view.
        if (!this.shadowRoot) buildViewer(this, JSON.parse(this.dataset.clip));
      }
    },
  );
}
