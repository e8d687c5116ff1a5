// A plotly globe on which a click chooses a longitude and a latitude.

const HALF_VIEW = Math.tan(Math.PI / 8); // plotly's camera sees 45°
const CLICK_SLACK = 4; // pixels that the pointer may move; more is a drag, which turns the globe

async function loadPlotly(source) {
  const address = URL.createObjectURL(new Blob([source], { type: "text/javascript" }));
  await import(address);
  URL.revokeObjectURL(address);
  return globalThis.Plotly;
}

/** The place on a ball that a camera sees at (x, y), each from -1 to 1, or null. plotly's own picking lags behind. */
function placeAt(x, y, camera, radius) {
  const [eye, target, up] = [camera.eye, camera.center, camera.up].map((v) => [v.x, v.y, v.z]);
  const forward = unit(mix(target, 1, eye, -1));
  const right = unit(cross(forward, up));
  const ray = unit(outOf([right, cross(forward, right), forward], [x * HALF_VIEW, y * HALF_VIEW, 1]));
  const nearest = -dot(eye, ray); // how far along the ray it comes nearest to the ball's centre
  const halfChord = Math.sqrt(radius ** 2 - dot(eye, eye) + nearest ** 2);
  if (Number.isNaN(halfChord)) return null;
  const [ahead, east, above] = mix(eye, 1, ray, nearest - halfChord);
  return lonlat([east, -above, ahead]);
}

async function render(model, el, listen) {
  const Plotly = await (globalThis.daoviPlotly ??= loadPlotly(model.get("library")));
  const plot = el.appendChild(document.createElement("div"));
  const { data, layout } = JSON.parse(model.get("figure"));
  const radius = 0.5 / layout.scene.xaxis.range[1]; // plotly fits the axes' ranges into a unit cube
  await Plotly.newPlot(plot, data, layout, { displayModeBar: false });

  let start = null;
  plot.onpointerdown = (event) => (start = event);
  plot.onpointerup = ({ clientX, clientY, button }) => {
    if (button !== 0 || !start || Math.hypot(clientX - start.clientX, clientY - start.clientY) > CLICK_SLACK) return;
    const { left, top, width, height } = plot.querySelector("canvas").getBoundingClientRect();
    const [x, y] = [(2 * (clientX - left)) / width - 1, (2 * (clientY - top)) / height - 1];
    const place = placeAt(x, y, plot.layout.scene.camera, radius);
    if (!place) return;
    model.set("point", place);
    model.save_changes();
  };
  const mark = () => {
    const { traces, camera } = structuredClone(model.get("marks")); // plotly writes to what it is given
    Plotly.update(plot, traces, { "scene.camera": camera }, [1, 2, 3]);
  };
  listen("change:marks", mark);
  mark();
  return () => Plotly.purge(plot);
}
