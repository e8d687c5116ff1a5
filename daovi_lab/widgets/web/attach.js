// Hands the box that owns a script to the script's `render(model, el, listen)`. `Scripted` in `base.py` says why.

export default {
  async render({ model: script, el }) {
    const model = await script.widget_manager.get_model(script.get("owner"));
    const view = {}; // marks this view's listeners, which go when it does
    const listen = (event, listener) => model.on(event, listener, view);
    try {
      const close = await render(model, el, listen);
      return () => {
        model.off(null, null, view);
        close?.();
      };
    } catch (error) {
      el.textContent = error.message;
    }
  },
};
