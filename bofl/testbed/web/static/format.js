// Figures as people read them. An unknown one is a dash, never 0.

const known = (format) => (value, ...more) => (value === null || value === undefined ? "–" : format(value, ...more));
const short = (value) => value.toLocaleString("en", { maximumSignificantDigits: 3 });

// `units` are each unit's least value, its size and its name, from the largest down. `scale` is the value that picks one.
const inUnits = (units) => known((value, scale = value) => {
  const [, size, name] = units.find(([least]) => Math.abs(scale) >= least);
  return `${short(value / size)}\u00a0${name}`;
});

export const text = known(String);
export const count = known((value) => value.toLocaleString("en"));
export const figure = known(short);
export const metric = known((value) => (typeof value === "number" ? String(Number(value.toPrecision(5))) : value));
export const percent = known((value) => `${(Math.round(10 * value) / 10 + 0).toFixed(1)}%`);
export const watts = known((value) => (value < 1e4 ? `${value.toFixed(1)}\u00a0W` : `${short(value / 1e3)}\u00a0kW`));
export const joules = inUnits([[1e6, 1e6, "MJ"], [1e3, 1e3, "kJ"], [0, 1, "J"]]);
export const bytes = inUnits([[1e9, 1e9, "GB"], [1e6, 1e6, "MB"], [1e3, 1e3, "kB"], [0, 1, "B"]]);
export const duration = inUnits([[172800, 86400, "days"], [7200, 3600, "h"], [600, 60, "min"], [0, 1, "s"]]);
export const moment = known((at) => new Date(1000 * at).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" }));
export const timeOfDay = known((at) => new Date(1000 * at).toLocaleTimeString());

// An energy that leaves out a gap or a board is only a lower bound.
export const atLeast = (bounded, value, format = joules) => (bounded && value ? "≥\u00a0" : "") + format(value);
export const sentence = (words) => words[0].toUpperCase() + words.slice(1) + (/[.!?]$/.test(words) ? "" : ".");
