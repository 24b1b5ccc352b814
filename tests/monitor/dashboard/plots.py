"""What a page's plots hold, read from BokehJS itself."""

from tests.support import until

_PLOTS = """Object.values(Bokeh.index.roots).filter((view) => view.model.renderers && view.el.checkVisibility())
.map(({model: plot}) => {
    const [bands, bounds, actions, dotted, lines] = plot.renderers.map((renderer) => renderer.data_source.data);
    const newest = (data) => data.ys.map((line) => (Number.isNaN(line.at(-1)) ? null : line.at(-1)));
    const {start, end} = plot.y_range, axis = plot.yaxes[0];
    return {
        log: plot.y_scale.type === "LogScale", lines: newest(lines), bounds: newest(bounds), dotted: newest(dotted),
        drawn: [...new Set(lines.ys.flatMap((line) => [...line].filter(Number.isFinite)))],
        gaps: lines.ys.some((line) => line.some(Number.isNaN)), bands: bands.ys.length, range: [start, end],
        actions: actions.text.filter(Boolean), grid: plot.grids[0].grid_line_color,
        labels: axis.formatter.doFormat(axis.ticker.get_ticks(start, end, plot.y_range, 0).major),
    };
})"""


def plots(page):
    return page.evaluate(_PLOTS)


def plot(page, **wanted):
    return until(lambda: next((each for each in plots(page) if wanted.items() <= each.items()), None), 60)
