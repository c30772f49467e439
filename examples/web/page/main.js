// The page's controls. The work is done by `worker.js`.

const byId = (id) => document.getElementById(id);
const worker = new Worker("worker.js", { type: "module" });

/** Where the model comes from. `?hub=URL` names a mirror of the Hugging Face Hub. */
const hub = new URLSearchParams(location.search).get("hub") ?? "https://huggingface.co";

/** The RGB pixels of the picture that is shown. */
let pixels;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function chosenDevice() {
  const input = document.querySelector("[name=device]:checked");
  return { choice: input.value, title: input.parentElement.textContent.trim() };
}

function showProgress({ text, fraction }) {
  byId("status").textContent = text;
  if (fraction === undefined) byId("progress").removeAttribute("value");
  else byId("progress").value = fraction;
}

/** Runs one of the worker's commands. */
function ask(command, options) {
  const { port1, port2 } = new MessageChannel();
  worker.postMessage({ command, options }, [port2]);
  return new Promise((resolve, reject) => {
    // A panic in WebAssembly is thrown outside the command's promise.
    worker.onerror = (event) => reject(new Error(event.message ?? "The page's worker did not start."));
    port1.onmessage = ({ data }) => {
      if (data.progress) showProgress(data.progress);
      else if (data.error) reject(new Error(data.error));
      else resolve(data.result);
    };
  });
}

/** Does `task` with the controls disabled, and shows its error if it has one. */
async function whileBusy(task) {
  const status = byId("status");
  byId("controls").disabled = true;
  byId("progress").hidden = false;
  status.className = "";
  try {
    await task();
    status.textContent = "Ready.";
  } catch (error) {
    status.textContent = error.message;
    status.className = "failed";
  }
  byId("controls").disabled = false;
  byId("progress").hidden = true;
}

/** Draws the largest square in the middle of a picture, and keeps its pixels. */
async function showPicture(file) {
  const picture = await createImageBitmap(file).catch(() => {
    throw new Error(`${file.name} is no picture that this browser can read.`);
  });
  const size = byId("picture").width;
  const side = Math.min(picture.width, picture.height);
  const canvas = byId("picture").getContext("2d", { willReadFrequently: true });
  canvas.imageSmoothingQuality = "high";
  canvas.fillStyle = "white";
  canvas.fillRect(0, 0, size, size);
  canvas.drawImage(picture, (picture.width - side) / 2, (picture.height - side) / 2, side, side, 0, 0, size, size);
  pixels = Uint8Array.from(canvas.getImageData(0, 0, size, size).data.filter((_, index) => index % 4 !== 3));
  byId("hint").hidden = true;
}

async function classify() {
  const { choice, title } = chosenDevice();
  byId("labels").replaceChildren();
  byId("time").textContent = "";
  await ask("loadModel", { hub });
  const { classes, milliseconds, runs } = await ask("classify", { pixels, size: byId("picture").width, choice });
  const row = ({ name, probability }) =>
    element(
      "li",
      {},
      element("span", {}, name.split(",")[0]),
      element("meter", { value: probability }),
      element("data", { value: probability }, `${(100 * probability).toFixed(1)}%`),
    );
  byId("labels").append(...classes.map(row));
  const median = runs > 1 ? `, in the median of ${runs} runs` : ", in a single run";
  byId("time").textContent = `${milliseconds.toFixed(1)} ms on the ${title}${median}.`;
}

async function verify() {
  const { choice } = chosenDevice();
  const table = byId("results");
  table.hidden = true;
  const families = Object.entries(await ask("verify", { choice, cases: byId("cases").valueAsNumber }));
  const row = ([name, { cases, failures }]) =>
    element(
      "tr",
      {},
      element("td", {}, name),
      element("td", {}, cases),
      element("td", { className: failures.length ? "failed" : "passed" }, failures.join("\n") || "passed"),
    );
  table.tBodies[0].replaceChildren(...families.map(row));
  const total = families.reduce((sum, [, family]) => sum + family.cases, 0);
  const failed = families.reduce((sum, [, family]) => sum + family.failures.length, 0);
  const where = choice === "wgpu" ? "the GPU" : "the CPU, with SIMD and without";
  table.caption.textContent = `${total - failed} of ${total} cases passed on ${where}.`;
  table.hidden = false;
}

function classifyFile(file) {
  if (file && !byId("controls").disabled) whileBusy(() => showPicture(file).then(classify));
}

byId("file").onchange = (event) => classifyFile(event.target.files[0]);
document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => {
  event.preventDefault();
  classifyFile(event.dataTransfer.files[0]);
};
byId("devices").onchange = () => pixels && whileBusy(classify);
byId("verify").onclick = () => byId("cases").reportValidity() && whileBusy(verify);

whileBusy(async () => {
  const { gpu, noGpu } = await ask("start");
  if (noGpu) console.info(noGpu);
  byId("gpu").disabled = !gpu;
  // An adapter in software is far slower than polyop's own CPU kernels.
  if (gpu && !gpu.includes("software")) byId("gpu").checked = true;
  byId("gpu-note").textContent = gpu ? `WebGPU offers ${gpu}.` : "This browser has no WebGPU, so only the CPU can be used.";
  await ask("loadModel", { hub });
});
