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
  function read(place) {
    const run = [`run ${place + 1}`, data.runs[place].started_at.slice(0, 10), commit(place + 1)].filter(Boolean).join(" · ");
    holder.ariaValueText = reading.textContent = `${run}: ${measure.format(values[0][place])}`;
    holder.ariaValueNow = place + 1;
  }
  const holder = make("div");
  // A line passes over the other kind's runs, and breaks where one of its own has no figure.
  const line = (list, holdout) => list.map((value, place) => (data.runs[place].with_holdout === holdout ? value : undefined));
  const kinds = [...new Set(data.runs.map((run) => run.with_holdout))];
  const lines = kinds.flatMap((holdout) => [
    { stroke: colour("accent"), width: 2, dash: holdout && kinds.length > 1 ? [2, 4] : [], points: { show: true, size: 5, fill: colour("accent") } },
    ...values.slice(1).map(() => ({ width: 0, stroke: "transparent", points: { show: false } })),
  ]);
  const plot = chart(holder, `${measure.label} of ${name}, by run`, {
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
      ...lines,
      { stroke: colour("bad"), paths: () => null, points: { show: true, size: 9, fill: colour("bad") } },
    ],
    bands: values.length > 1 ? kinds.map((_, n) => ({ series: [3 * n + 3, 3 * n + 2], fill: colour("accent", "26") })) : [],
    hooks: { draw: [(plot) => markModelChanges(plot, whole)], setCursor: [(plot) => read(plot.cursor.idx ?? rows.length - 1)] },
  }, [numbers, ...kinds.flatMap((holdout) => values.map((list) => line(list, holdout))), blocked]);
  plots.push(plot);
  Object.assign(holder, { tabIndex: 0, role: "slider", ariaLabel: `${measure.label} of ${name}`, ariaValueMin: 1, ariaValueMax: rows.length });
  holder.addEventListener("keydown", (event) => {
    const now = holder.ariaValueNow - 1;
    const place = { ArrowLeft: now - 1, ArrowRight: now + 1, Home: 0, End: rows.length - 1 }[event.key];
    if (!(place in rows)) return;
    event.preventDefault();
    plot.setCursor({ left: plot.valToPos(place + 1, "x"), top: 0 });
    read(place);
  });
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
  return make("tr", Object.assign(make("th", globalThis.linkToCase?.(item.id) ?? item.id, make("small.under", item.category)), { scope: "row" }), cells);
}

const showCharts = paged(byId("charts"), byId("more-charts"), 13, trend);
function drawTrends() {
  plots.forEach((plot) => plot.destroy());
  plots = [];
  byId("band").textContent = MEASURES[chosen(byId("measure"))].band;
  showCharts(slices());
}

/** Gives { cases, matching, moved, total }: the next rows from `offset`, and the counts. The viewer asks its server instead. */
const findRows = globalThis.askForRows ?? (({ show, q, offset }) => {
  const terms = termsOf(q);
  const found = data.cases.filter((item) => (terms.length || show === "all" || item.moved) && terms.every((term) => `${item.id} ${item.category}`.toLowerCase().includes(term)));
  return { cases: found.slice(offset, offset + 20), matching: found.length, moved: data.cases.filter((item) => item.moved).length, total: data.cases.length };
});

const latest = latestOnly(findRows);
async function filter(offset = 0) {
  const found = await latest({ show: chosen(byId("show")), q: byId("search").value, offset });
  if (!found) return;
  if (!found.moved && chosen(byId("show")) === "moved") return choose(byId("show"), "all"), filter();
  byId("show").querySelectorAll("small").forEach((small, place) => (small.textContent = count([found.moved, found.total][place])));
  byId("count").textContent = `${count(found.matching)} of ${plural(found.total, "case")}`;
  if (!offset) byId("list").replaceChildren();
  byId("list").append(...found.cases.map(caseRow));
  byId("more").hidden = byId("list").children.length >= found.matching;
  byId("grid").scrollLeft = byId("grid").scrollWidth;
}
byId("more").addEventListener("click", () => filter(byId("list").children.length));

const remember = () => writeAddress({ measure: chosen(byId("measure")), show: chosen(byId("show")), q: byId("search").value });
function follow() {
  const wanted = readAddress();
  choose(byId("measure"), wanted.measure, "rate");
  choose(byId("show"), wanted.show, "moved");
  byId("search").value = wanted.q ?? wanted.case ?? "";
  drawTrends();
  filter();
}
choices(byId("measure"), Object.entries(MEASURES).map(([name, { label }]) => [name, label]), "rate", () => (drawTrends(), remember()));
choices(byId("show"), [["moved", "Changed", 0], ["all", "All", 0]], "moved", () => (filter(), remember()));
byId("search").addEventListener("input", () => (filter(), remember()));
addEventListener("hashchange", follow);
follow();
