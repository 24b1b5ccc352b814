// The daemon's automatic saves of the parameters on show, for the times that telemetry does not reach back to.

const FRESH_MS = 30000;

export class Saves {
  asked = null;
  answer = null;
  due = 0;

  // Gives what it has for these parameters, or null, and calls `arrived` once it has something newer.
  of(set, arrived) {
    const query = String(new URLSearchParams([["set", set.name], ...set.params.map(({ name }) => ["param", name])]));
    if (query !== this.asked) Object.assign(this, { asked: query, answer: null, due: 0 });
    if (set.params.length && performance.now() >= this.due) {
      this.due = performance.now() + FRESH_MS;
      this.ask(query).then(arrived);
    }
    return this.answer;
  }

  async ask(query) {
    let answer;
    try {
      answer = await (await fetch(`api/saves?${query}`)).json();
    } catch {
      answer = { problem: "the dashboard does not answer" };
    }
    if (query === this.asked) this.answer = answer;
  }
}

// A parameter's saves and then its newest row, in the form of `live`, which is its part of the telemetry.
export function withSaves(live, saves, name, now) {
  const rows = saves?.params?.[name]?.filter(({ at }) => at - now < live.x.at(-1)) ?? [];
  const newest = (column) => column.at(-1) ?? NaN;
  const saved = (key) => (column, line) => [...rows.map((row) => row[key]?.[line] ?? NaN), newest(column)];
  const fixed = (column) => Array(rows.length + 1).fill(newest(column));
  const { values, stds, rates, candidates, lows, highs } = live.past;
  return {
    x: Float64Array.from([...rows.map(({ at }) => at - now), newest(live.x)]),
    past: {
      values: values.map(saved("value")), stds: stds.map(saved("std")), rates: rates.map(saved()),
      candidates: candidates.map(saved()), lows: lows.map(fixed), highs: highs.map(fixed),
    },
  };
}
