// The view that the reader has chosen. It lives in the address, so that a reload, Back and a bookmark all keep it.

const DEFAULTS = { set: "", find: "", page: "1", seconds: "30", fit: "bounds", filter: "" };
const VALID = { page: /^[1-9]\d{0,5}$/, seconds: /^(30|120|600|86400|2419200|31104000)$/, fit: /^(bounds|values)$/ };

export function chosen() {
  const given = [...new URLSearchParams(location.hash.slice(1))];
  return { ...DEFAULTS, ...Object.fromEntries(given.filter(([key, value]) => key in DEFAULTS && (VALID[key]?.test(value) ?? true))) };
}

export function addressOf(changes) {
  const unusual = Object.entries({ ...chosen(), ...changes }).filter(([key, value]) => String(value) !== DEFAULTS[key]);
  return `#${new URLSearchParams(unusual)}`;
}
