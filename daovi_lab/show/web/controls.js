// Plain controls. Text goes in as text, never as markup.

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

const row = (...children) => element("div", { className: "row" }, ...children);
const group = (...children) => element("span", { className: "group" }, ...children);
const button = (text, title, onclick) => element("button", { type: "button", title, onclick }, text);
const press = (control, pressed) => control.setAttribute("aria-pressed", pressed);

/** Buttons of which one is pressed. `choices` maps each one's text to its tooltip. */
function switches(choices, onchoose) {
  const made = group(...Object.entries(choices).map(([text, title]) => button(text, title, () => made.choose(text))));
  made.classList.add("joined");
  made.choose = (chosen) => {
    for (const each of made.children) press(each, each.textContent === chosen);
    onchoose(chosen);
  };
  return made;
}

/** A labelled slider, with `set(value)`. `onmove` follows a drag, and `ondone` its end. */
function slider(label, range, format, onmove, ondone = () => {}) {
  const input = element("input", { type: "range", ariaLabel: label, ...range });
  const shown = element("span", { className: "value" });
  const made = element("label", { className: "group" }, label, input, shown);
  made.set = (value) => {
    input.value = value;
    shown.textContent = format(value);
  };
  made.set(range.value);
  input.oninput = () => {
    made.set(input.valueAsNumber);
    onmove(input.valueAsNumber);
  };
  // A drag that ends where it began gives no change event.
  input.onchange = input.onpointerup = input.onblur = () => ondone(input.valueAsNumber);
  return made;
}

/** Play, pause and scrub. `show(frame)` may return a promise, which playing waits for. */
class Timeline {
  constructor({ count, rate, start = 0, first = 0 }, show) {
    Object.assign(this, { count, rate, first, show, frame: start, run: null });
    this.button = button("Play", "Play or pause (space)", () => this.toggle());
    this.button.classList.add("play");
    this.input = element("input", { type: "range", ariaLabel: "Frame", min: 0, max: count - 1, value: start });
    this.input.oninput = () => this.seek(this.input.valueAsNumber);
    this.track = element("span", { className: "track" }, this.input);
    this.counter = element("span", { className: "counter" });
    this.element = row(this.button, this.track, this.counter);
    this.element.hidden = count < 2;
  }

  async go(frame) {
    this.input.value = this.frame = clamp(frame, 0, this.count - 1);
    this.counter.textContent = `frame ${this.first + this.frame}`;
    await this.show(this.frame);
  }

  seek(frame) {
    this.pause();
    this.go(frame);
  }

  pause() {
    this.run = null;
    this.button.textContent = "Play";
  }

  async toggle() {
    if (this.run) return this.seek(this.frame);
    const run = (this.run = {});
    this.button.textContent = "Pause";
    while (this.run === run && this.element.isConnected) {
      const due = new Promise((resolve) => setTimeout(resolve, 1000 / this.rate));
      await Promise.all([this.go((this.frame + 1) % this.count), due]);
    }
    if (this.run === run) this.pause();
  }

  /** Returns whether the key was its own. */
  key(event) {
    const step = { ",": -1, ".": 1 }[event.key];
    if (step) this.seek(this.frame + step);
    if (event.key === " ") this.toggle();
    return Boolean(step) || event.key === " ";
  }
}

/** Fill `host` with a panel, apart from the page's styles. `onkey` returns whether it used a key. */
function mount(host, styles, onkey, ...children) {
  const panel = element("div", { className: "panel" }, ...children);
  panel.onkeydown = (event) => {
    const typing = event.target.matches("input:not([type=range]), select");
    const ownKey = event.target.matches("button, input") && (event.key === " " || event.key.startsWith("Arrow"));
    if (!typing && !ownKey && onkey(event)) event.preventDefault();
    // Otherwise JupyterLab takes D D as "delete this cell". Shift+Enter and Ctrl+S stay its own.
    if (!(event.key === "Enter" && event.shiftKey) && !(event.key === "s" && (event.ctrlKey || event.metaKey))) {
      event.stopPropagation();
    }
  };
  host.attachShadow({ mode: "open" }).append(element("style", {}, styles), panel);
}
