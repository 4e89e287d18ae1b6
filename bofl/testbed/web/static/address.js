// The address holds all that the reader has chosen, as in #job?id=a&target=95%25, so any view can be shared as a link.

export function here() {
  const [page, ...query] = location.hash.slice(1).split("?");
  return { page: page || "jobs", query: new URLSearchParams(query.join("?")) };
}

// A list is a parameter that is given several times. One with no value is left out.
export function queryOf(values) {
  const pairs = Object.entries(values).flatMap(([name, value]) => [value].flat().map((one) => [name, one]));
  return new URLSearchParams(pairs.filter(([, value]) => value !== null && value !== undefined && value !== ""));
}

export const address = (page, values) => `#${page}?${queryOf(values)}`;

// This page's parameters, with some changed.
export function valuesWith(changes) {
  const { query } = here();
  return { ...Object.fromEntries([...query.keys()].map((name) => [name, query.getAll(name)])), ...changes };
}

export const addressWith = (changes) => address(here().page, valuesWith(changes));

// For a change to what this page's lists hold, which takes each back to its first page.
export function addressAfresh(changes) {
  const offsets = [...here().query.keys()].filter((name) => name.endsWith("_from"));
  return addressWith({ ...Object.fromEntries(offsets.map((name) => [name, null])), ...changes });
}
