// Compares the controls on screen with what the kernel has heard. explorer.css acts on the state.

const PATIENCE = 400; // milliseconds, more than a kernel that is free takes to answer
const WAITING = "Waiting for the kernel, which is busy. If it has stopped, run the cells again.";
const NOTICES = {
  current: "",
  unheard: WAITING, // the browser has drawn the change itself
  stale: WAITING, // the picture is of other settings
  stopped: "The kernel has stopped or restarted. Run the cells again to use the controls.",
};

async function render({ model, el }) {
  const controls = await Promise.all(model.get("heard").map(([id]) => model.widget_manager.get_model(id)));
  let timer;

  function state() {
    if (controls.some((control) => !control.comm_live)) return "stopped";
    const differs = ([, trait, value], i) => JSON.stringify(controls[i].get(trait)) !== JSON.stringify(value);
    const unheard = model.get("heard").filter(differs);
    if (!unheard.length) return "current";
    return unheard.every(([, trait]) => trait === "values") ? "unheard" : "stale";
  }
  function show(name) {
    el.dataset.state = name;
    el.textContent = NOTICES[name];
    // Nothing would keep a change, so none can be made.
    for (const part of el.parentNode?.children ?? []) part.inert = name === "stopped" && part !== el;
  }
  function check() {
    clearTimeout(timer);
    if (["current", "stopped"].includes(state())) show(state());
    else timer = setTimeout(() => show(state()), PATIENCE);
  }

  el.classList.add("melu-watch");
  el.role = "status";
  model.on("change:heard", check);
  for (const control of controls) control.on("change comm_live_update", check);
  check();
  return () => {
    for (const control of controls) control.off(null, check);
  };
}

export default { render };
