// node encode.cjs MODEL ROWS DIMENSIONS: prints each output's data and shape as JSON. ROWS is a file of float32.
const fs = require("node:fs");
const ort = require("onnxruntime-node");

async function main(model, path, dimensions) {
  const rows = new Float32Array(Uint8Array.from(fs.readFileSync(path)).buffer);
  const session = await ort.InferenceSession.create(model);
  const vectors = new ort.Tensor("float32", rows, [rows.length / dimensions, dimensions]);
  const outputs = Object.entries(await session.run({ vectors }));
  console.log(JSON.stringify(Object.fromEntries(outputs.map(([name, { data, dims }]) => [name, [[...data], dims]]))));
}

main(process.argv[2], process.argv[3], Number(process.argv[4]));
