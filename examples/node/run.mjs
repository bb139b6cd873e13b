// node run.mjs MODULE.wasm [--race] MODEL.onnx INPUTS.json [MODEL.onnx INPUTS.json ...]
//
// INPUTS.json is { "name": { "type": "f32", "dims": [1, 3], "data": BASE64 } }. For each model it prints a line of JSON: the
// outputs in that form, or with --race the median milliseconds of axlane and of onnxruntime-web, on one thread.

import { readFileSync } from "node:fs";
import { parseArgs } from "node:util";

import { open } from "./axlane.mjs";

const { values, positionals: [wasm, ...files] } = parseArgs({ options: { race: { type: "boolean" } }, allowPositionals: true });
const module = await WebAssembly.compile(readFileSync(wasm));
const each = (tensors, change) => Object.fromEntries(Object.entries(tensors).map(([name, tensor]) => [name, change(tensor)]));

async function race(session, model, inputs) {
  const ort = await import("onnxruntime-web");
  ort.env.wasm.numThreads = 1;
  const peer = await ort.InferenceSession.create(model);
  const arrays = { f32: Float32Array, i64: BigInt64Array };
  const feeds = each(inputs, ({ type, dims, data }) => new ort.Tensor(new arrays[type](data.buffer), dims));
  const runs = { axlane: () => session.run(inputs), "onnxruntime-web": () => peer.run(feeds) };
  const times = each(runs, () => []);
  for (let round = 0; round < 30; round++) {
    for (const [name, run] of Object.entries(runs)) {
      const start = performance.now();
      await run();
      times[name].push(performance.now() - start);
    }
  }
  // The first runs are in code that Node.js has not yet optimised.
  return each(times, (all) => all.slice(15).sort((a, b) => a - b)[7]);
}

for (let at = 0; at < files.length; at += 2) {
  const model = readFileSync(files[at]);
  const inputs = each(JSON.parse(readFileSync(files[at + 1])), (x) => ({ ...x, data: new Uint8Array(Buffer.from(x.data, "base64")) }));
  const session = await open(module, model);
  const written = (x) => ({ ...x, data: Buffer.from(x.data.buffer).toString("base64") });
  console.log(JSON.stringify(values.race ? await race(session, model, inputs) : { simd: session.simd, outputs: each(session.run(inputs), written) }));
}
