// All of polyop runs in this worker, so the page stays responsive. Each message names a function of `commands`, and carries a
// port for its progress and its result.

import init, { Classifier, Operator, openGpu } from "./polyop_web.js";

/** A core has the kernels, so it gets this many cases for each one that a front gets. */
const CORE_WEIGHT = 3;

/**
 * A picture is classified this often, unless that takes longer than the budget. The median then leaves out the first run, which also
 * packs the weights or compiles the shaders.
 */
const RUNS = 9;
const BUDGET_MS = 3000;

let weights;
let names;
const classifiers = new Map();

/** polyop's device and the CPU's highest level, for a choice on the page. */
function target(choice) {
  return choice === "wgpu" ? { device: "wgpu", isa: "simd128" } : { device: "cpu", isa: choice };
}

/** Fetches `url`, and reports its progress while the response is read. */
async function fetchWithProgress(url, what, progress) {
  progress(`Loading ${what}…`);
  const response = await fetch(url).catch(() => null);
  if (!response?.ok) throw new Error(`${url} can't be downloaded, so ${what} did not load.`);
  const total = Number(response.headers.get("Content-Length"));
  let loaded = 0;
  const counter = new TransformStream({
    transform(chunk, stream) {
      loaded += chunk.length;
      progress(`Loading ${what}: ${(loaded / 1e6).toFixed(0)} MB`, total ? loaded / total : undefined);
      stream.enqueue(chunk);
    },
  });
  return new Response(response.body.pipeThrough(counter));
}

const commands = {
  /** Loads polyop, and gives a description of the GPU or the reason why there is none. */
  async start(_, progress) {
    const program = await fetchWithProgress("polyop_web_bg.wasm", "polyop", progress);
    await init({ module_or_path: await program.arrayBuffer() });
    return openGpu().then(
      (gpu) => ({ gpu }),
      (error) => ({ noGpu: error.message }),
    );
  },

  /** Downloads the weights and the names of the classes, unless they are here. */
  async loadModel({ hub }, progress) {
    if (weights) return;
    const file = (model, name, what) => fetchWithProgress(`${hub}/${model}/resolve/main/${name}`, what, progress);
    // timm's files don't name ImageNet's classes, and this model's do.
    const config = await file("microsoft/resnet-50", "config.json", "the names of the classes");
    names = (await config.json()).id2label;
    const tensors = await file("timm/resnet18.a1_in1k", "model.safetensors", "ResNet-18");
    weights = new Uint8Array(await tensors.arrayBuffer());
  },

  /** Gives the five likeliest classes of a square of RGB pixels, and the median time. */
  async classify({ pixels, size, choice }, progress) {
    progress("Classifying…");
    if (!classifiers.has(choice)) {
      const { device, isa } = target(choice);
      classifiers.set(choice, new Classifier(weights, size, device, isa));
    }
    const classifier = classifiers.get(choice);
    let probabilities;
    const times = [];
    for (const begun = performance.now(); times.length < RUNS && performance.now() - begun < BUDGET_MS; ) {
      const start = performance.now();
      probabilities = await classifier.classify(pixels);
      times.push(performance.now() - start);
    }
    times.sort((a, b) => a - b);
    const classes = Array.from(probabilities, (probability, index) => ({ probability, name: names[index] }));
    classes.sort((a, b) => b.probability - a.probability);
    return { classes: classes.slice(0, 5), milliseconds: times[Math.floor((times.length - 1) / 2)], runs: times.length };
  },

  /** Gives the number of cases and the failures of each family of operators. */
  async verify({ choice, cases }, progress) {
    const operators = Operator.all();
    const families = {};
    for (const [index, operator] of operators.entries()) {
      progress(`Checking ${operator.family}…`, index / operators.length);
      const family = (families[operator.family] ??= { cases: 0, failures: [] });
      for (let seed = 0; seed < cases * (operator.isCore ? CORE_WEIGHT : 1); seed++) {
        family.cases++;
        await operator.verify(target(choice).device, seed).catch((error) => family.failures.push(error.message));
      }
    }
    return families;
  },
};

onmessage = async ({ data: { command, options }, ports: [port] }) => {
  const progress = (text, fraction) => port.postMessage({ progress: { text, fraction } });
  try {
    port.postMessage({ result: await commands[command](options, progress) });
  } catch (error) {
    port.postMessage({ error: error.message });
  }
};
