// The history page: a chart for each category, and a row for each case.
const MEASURES = {
  rate: { label: "Pass rate", format: percent, keys: ["pass_rate", "pass_low", "pass_high"], band: "The band is the 95% range." },
  cost: { label: "Cost", format: dollars, keys: ["cost_mean_usd"], band: "The mean cost of a sample, with a gap where it is unknown." },
  latency: { label: "Latency", format: duration, keys: ["latency_p50_ms", "latency_p50_ms", "latency_p95_ms"], band: "The median, with a band up to the 95th percentile." },
};
const numbers = data.runs.map((_, place) => place + 1);
const commit = (number) => data.runs[number - 1]?.git_commit?.slice(0, 7) ?? "";

/** The total, then the categories from the one that has fallen furthest below its best. */
function slices() {
  const rows = new Map();
  data.runs.forEach((run, place) => {
    for (const row of run.categories) {
      if (!rows.has(row.category)) rows.set(row.category, data.runs.map(() => null));
      rows.get(row.category)[place] = row;
    }
  });
  const fall = ([, own]) => {
    const rates = own.map((row) => row?.pass_rate).filter((rate) => rate != null);
    return rates.length ? Math.max(...rates) - rates.at(-1) : 0;
  };
  return [["All cases", data.runs], ...[...rows].sort((one, other) => fall(other) - fall(one))];
}

function markModelChanges(plot, named) {
  const { ctx, bbox } = plot;
  ctx.save();
  ctx.strokeStyle = ctx.fillStyle = colour("doubt")();
  ctx.lineWidth = devicePixelRatio;
  ctx.setLineDash([4 * devicePixelRatio, 3 * devicePixelRatio]);
  ctx.textAlign = "center";
  ctx.textBaseline = "bottom";
  let taken = 0;
  data.runs.forEach((run, place) => {
    if (!run.model_changes.length) return;
    const x = plot.valToPos(place + 0.5, "x", true);
    ctx.stroke(new Path2D(`M${x} ${bbox.top}v${bbox.height}`));
    const label = data.new_models[run.run_id].slice(0, 40);
    const half = ctx.measureText(label).width / 2;
    if (named && x - half > taken) {
      ctx.fillText(label, Math.min(x, ctx.canvas.width - half), bbox.top - 3);
      taken = x + half;
    }
  });
  ctx.restore();
}

let plots = [];
function trend([name, rows]) {
  const measure = MEASURES[chosen(byId("measure"))];
  const whole = rows === data.runs;
  const values = measure.keys.map((key) => rows.map((row) => row?.[key] ?? null));
  const blocked = values[0].map((value, place) => ((whole ? data.runs[place].verdict === "regression" : rows[place]?.regressed) ? value : null));
  const reading = make("span.soft");
  const read = (place) => (reading.textContent = `run ${place + 1} ${commit(place + 1)}: ${measure.format(values[0][place])}`.replace(" :", ":"));
  const holder = make("div");
  const banded = values.length > 1;
  plots.push(chart(holder, `${measure.label} of ${name}, by run`, {
    height: whole ? 220 : 140,
    legend: { show: false },
    padding: [whole ? 20 : 8, 4, 0, 0],
    scales: {
      x: { time: false, range: [0.5, numbers.length + 0.5] },
      y: { range: (_, low, high) => [0, measure === MEASURES.rate ? 1 : high * 1.1 || 1] },
    },
    axes: [
      axis({ size: whole ? 40 : 24, space: whole ? 64 : 36, incrs: [1, 2, 5, 10, 20, 50, 100, 200, 500], grid: { show: false }, values: (_, ticks) => ticks.map((tick) => (whole ? `${tick}\n${commit(tick)}` : tick)) }),
      axis({ size: measure === MEASURES.rate ? 44 : 68, values: (_, ticks) => ticks.map(measure.format) }),
    ],
    series: [
      {},
      { stroke: colour("accent"), width: 2, points: { show: true, size: 5, fill: colour("accent") } },
      ...values.slice(1).map(() => ({ width: 0, stroke: "transparent", points: { show: false } })),
      { stroke: colour("bad"), paths: () => null, points: { show: true, size: 9, fill: colour("bad") } },
    ],
    bands: banded ? [{ series: [3, 2], fill: colour("accent", "26") }] : [],
    hooks: { draw: [(plot) => markModelChanges(plot, whole)], setCursor: [(plot) => read(plot.cursor.idx ?? rows.length - 1)] },
  }, [numbers, ...values, blocked]));
  read(rows.length - 1);
  return make("div", make("div.heading", make("h3", name), reading), holder);
}

function caseRow(item) {
  const cells = item.cells.map((cell, place) => {
    const model = data.runs[place].model_changes.length ? "model" : "";
    if (!cell) return make(`td.${model}`);
    const [passes, scored, edited] = cell;
    const tone = !scored ? "" : passes === scored ? "pass" : passes ? "watch" : "fail";
    return make(`td.${tone}.${model}`, scored ? `${passes}/${scored}` : "?", edited ? "*" : null);
  });
  return make("tr", Object.assign(make("th", item.id), { scope: "row", title: item.id }), make("th.soft", item.category), cells);
}

const showCharts = paged(byId("charts"), byId("more-charts"), 13, trend);
function drawTrends() {
  plots.forEach((plot) => plot.destroy());
  plots = [];
  byId("band").textContent = MEASURES[chosen(byId("measure"))].band;
  showCharts(slices());
}

const showCases = paged(byId("list"), byId("more"), 20, caseRow);
function filter() {
  const words = byId("search").value.trim().toLowerCase();
  const all = words || chosen(byId("show")) === "all";
  const shown = data.cases.filter((item) => (all || item.moved) && `${item.id} ${item.category}`.toLowerCase().includes(words));
  byId("count").textContent = `${count(shown.length)} of ${plural(data.cases.length, "case")}`;
  showCases(shown);
}

const moved = data.cases.filter((item) => item.moved).length;
choices(byId("measure"), Object.entries(MEASURES).map(([name, { label }]) => [name, label]), "rate", drawTrends);
choices(byId("show"), [["moved", "Changed", moved], ["all", "All", data.cases.length]], moved ? "moved" : "all", filter);
byId("search").addEventListener("input", filter);
drawTrends();
filter();
