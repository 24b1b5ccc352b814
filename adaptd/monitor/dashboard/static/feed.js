// Asks the server for what is new, and keeps the rows of the tracks on show.

export const KEPT_SECONDS = 600;

export class Feed {
  tracks = new Map(); // by id: columns of numbers, the first of them the time
  since = null;

  async ask(query) {
    const search = new URLSearchParams(this.since ? { ...query, since: this.since } : query);
    const response = await fetch(`api/state?${search}`, { signal: AbortSignal.timeout(5000) });
    if (!response.ok) throw new Error(await response.text(), { cause: response.status });
    const view = await response.json();
    const sent = view.set ? [view.set, ...view.set.params].map((holder) => holder.track) : [];
    if (this.since && sent.some((track) => !this.tracks.has(track.id))) {
      this.since = null;
      return this.ask(query);
    }
    const known = this.since ? this.tracks : new Map();
    this.tracks = new Map(sent.map((track) => [track.id, extended(known.get(track.id), track, view.now)]));
    this.since = view.now;
    return view;
  }
}

function extended(columns, track, now) {
  const width = track.columns + 1;
  const old = columns?.[0].findLastIndex((time) => time < now - KEPT_SECONDS);
  // Copies, since paused plots hold on to the old ones.
  columns = columns?.map((column) => column.slice(old + 1)) ?? Array.from({ length: width }, () => []);
  const text = atob(track.rows);
  const bytes = new Uint8Array(text.length).map((_, index) => text.charCodeAt(index));
  new Float64Array(bytes.buffer).forEach((value, index) => columns[index % width].push(value));
  return columns;
}
