// A site that was built without its address learns it here, and writes it into the notebook that is downloaded.

async function addAddress() {
  const beside = document.querySelector(".melu-beside");
  if (!beside || location.protocol === "file:") return;
  const link = document.querySelector(".melu-download");
  const response = await fetch(link.href);
  if (!response.ok) return;
  const wheel = beside.querySelector("a");
  const address = wheel.href.replaceAll("$", "%24"); // IPython would read a variable there
  const notebook = (await response.text()).replace(wheel.download, address);
  link.href = URL.createObjectURL(new Blob([notebook], { type: "application/x-ipynb+json" }));
  beside.remove();
}

document.addEventListener("DOMContentLoaded", addAddress);
