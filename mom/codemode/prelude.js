// What a script can use. It has `__host` and `__emit` alone to work with.
(saved) => {
  const ask = async (kind, ...args) => {
    const answer = JSON.parse(await __host(JSON.stringify([kind, args])));
    if ("error" in answer) throw new Error(answer.error);
    return answer.value;
  };
  const show = (value) =>
    typeof value === "string" ? value : value instanceof Error ? String(value) : JSON.stringify(value) ?? String(value);
  const emit = (kind, value) => {
    if (!__emit(kind, value)) throw new Error("The script's output is over 16 MB.");
  };
  const text = (...values) => emit("text", values.map(show).join(" "));
  const values = JSON.parse(saved), changed = Object.create(null), leaving = Symbol();

  Object.assign(globalThis, {
    text,
    console: { log: text, info: text, warn: text, error: text, debug: text },
    image: (picture) => {
      const data = picture.data ?? /^data:[^,]*,(.*)/s.exec(picture)?.[1];
      emit("image", data ? `data:${data}` : `path:${picture.path ?? picture}`);
    },
    exit: () => { throw leaving; },
    tools: new Proxy({}, { get: (_, name) => (args) => ask("tool", String(name), args ?? {}) }),
    searchTools: (query, options) => ask("search", String(query), options?.limit ?? 8, options?.namespace ?? ""),
    describeTool: (name) => ask("describe", String(name)),
    store: (key, value) => { changed[key] = JSON.stringify(value) ?? ""; },
    load: (key) => {
      const json = changed[key] ?? (Object.hasOwn(values, key) ? values[key] : "");
      return json ? JSON.parse(json) : undefined;
    },
    models: {
      classify: (...args) => ask("classify", args[1] ?? args[0]),
      generateImages: (...args) => ask("draw", args[1] ?? args[0], args[2] ?? {}),
    },
  });
  return async (code) => {
    try {
      const result = await (async () => {}).constructor(code)();
      if (result !== undefined) text(result);
    } catch (error) {
      if (error !== leaving) return JSON.stringify({ error: error === null ? "out of memory" : show(error) });
    }
    return JSON.stringify({ stored: changed });
  };
}
