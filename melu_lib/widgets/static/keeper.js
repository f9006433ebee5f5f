// Writes an explorer's outputs into the open notebook, so that saving stores what the kernel holds.

const output = (data) => ({ output_type: "display_data", data, metadata: {} });

function initialize({ model }) {
  const cells = model.widget_manager?.context?.model.cells; // JupyterLab and Notebook have these
  if (!cells) return;
  const ownCell = () => [...cells].find((cell) => cell.type === "code" && cell.id === model.get("cell"));
  const placeIn = (cell) =>
    cell.outputs.toJSON().findIndex(({ data }) => String(data?.["text/html"]).includes(model.get("name")));

  function renewStill() {
    const cell = ownCell();
    const place = cell ? placeIn(cell) : -1;
    const still = model.get("still");
    if (place >= 0 && cell.outputs.get(place).data["text/html"] !== still["text/html"]) {
      cell.outputs.set(place, output(still));
    }
  }

  const cell = ownCell();
  const isAsItWasRun = cell && model.get("code") && cell.sharedModel.getSource() === model.get("code");
  if (isAsItWasRun && (placeIn(cell) < 0 || !cell.trusted)) {
    cell.outputs.clear();
    cell.trusted = true; // as running it did: these outputs are the kernel's, not the file's
    cell.outputs.add(output(model.get("view")));
    cell.outputs.add(output(model.get("still")));
  }
  renewStill();
  model.on("change:still", renewStill);
}

export default { initialize };
