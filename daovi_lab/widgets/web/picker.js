// A panorama on which a click or a drag chooses a longitude and a latitude.

function render(model, el, listen) {
  const frame = el.appendChild(document.createElement("div"));
  const [image, mark] = ["img", "div"].map((tag) => frame.appendChild(document.createElement(tag)));
  Object.assign(frame, { className: "daovi-picker", tabIndex: 0, ariaLabel: "Click, or use the arrow keys" });
  frame.dataset.lmSuppressShortcuts = "true";
  frame.style.cssText = "position: relative; cursor: crosshair; touch-action: none; overflow: hidden";
  image.style.cssText = "display: block; width: 100%; border-radius: 3px; pointer-events: none";
  mark.style.cssText = `position: absolute; width: 10px; height: 10px; margin: -7px; border-radius: 50%;
    border: 2px solid white; background: #e64d1a; box-shadow: 0 0 3px black`;
  Object.assign(image, { src: model.get("picture"), alt: "A panorama" });

  const draw = () => {
    const [lon, lat] = model.get("point");
    Object.assign(mark.style, { left: `${(lon + 180) / 3.6}%`, top: `${(90 - lat) / 1.8}%` });
  };
  const choose = (lon, lat) => {
    model.set("point", [lon - 360 * Math.round(lon / 360), Math.min(Math.max(lat, -90), 90)]);
    model.save_changes();
  };
  frame.onpointerdown = frame.onpointermove = (event) => {
    if (event.type === "pointerdown") frame.setPointerCapture(event.pointerId);
    if (!frame.hasPointerCapture(event.pointerId)) return;
    const { left, top, width, height } = image.getBoundingClientRect();
    choose((360 * (event.clientX - left)) / width - 180, 90 - (180 * (event.clientY - top)) / height);
  };
  frame.onmousedown = (event) => {
    event.preventDefault();
    event.stopPropagation();
    frame.focus({ preventScroll: true });
  };
  frame.onkeydown = (event) => {
    const step = { ArrowLeft: [-3, 0], ArrowRight: [3, 0], ArrowUp: [0, 3], ArrowDown: [0, -3] }[event.key];
    if (!step) return;
    event.preventDefault();
    event.stopPropagation();
    choose(...model.get("point").map((degrees, axis) => degrees + step[axis]));
  };
  listen("change:point", draw);
  draw();
}
