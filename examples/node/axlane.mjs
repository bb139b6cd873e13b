// Runs an ONNX model in the WebAssembly module. A tensor is { dims, data }, where data is a typed array.

const ARRAYS = {
  f32: Float32Array, f64: Float64Array, i8: Int8Array, i16: Int16Array, i32: Int32Array, i64: BigInt64Array,
  u8: Uint8Array, u16: Uint16Array, u32: Uint32Array, u64: BigUint64Array,
};

/** `module` is a compiled WebAssembly.Module, and `model` a Uint8Array. */
export async function open(module, model) {
  const { exports } = await WebAssembly.instantiate(module);
  // A call may move the memory, so each use takes a new view of it.
  const bytes = (address, length) => new Uint8Array(exports.memory.buffer, address >>> 0, length);

  function call(work, argument = new Uint8Array()) {
    bytes(exports.buffer(argument.length), argument.length).set(argument);
    const address = work();
    const text = new TextDecoder().decode(bytes(exports.buffer(exports.length()), exports.length()));
    if (address === 0) throw new Error(text);
    return [text, address];
  }

  /** An input may name a `type` that no typed array has, such as "bool" or "f16". Such an output has its bytes as data. */
  function run(inputs) {
    for (const [name, { dims, data, type }] of Object.entries(inputs)) {
      const own = type ?? Object.keys(ARRAYS).find((key) => data instanceof ARRAYS[key]);
      const [length, address] = call(exports.input, new TextEncoder().encode(`${own}[${dims}]\n${name}`));
      if (data.byteLength !== Number(length)) throw new Error(`input "${name}" has ${data.byteLength} bytes, expected ${length}`);
      bytes(address, data.byteLength).set(new Uint8Array(data.buffer, data.byteOffset, data.byteLength));
    }
    const output = (_, index) => {
      const [text, address] = call(() => exports.output(index));
      const [type, dims, length, ...name] = text.split("\n");
      const data = new (ARRAYS[type] ?? Uint8Array)(bytes(address, Number(length)).slice().buffer);
      return [name.join("\n"), { type, dims: JSON.parse(dims), data }];
    };
    return Object.fromEntries(Array.from({ length: Number(call(exports.run)[0]) }, output));
  }

  return { simd: call(exports.load, model)[0], run };
}
