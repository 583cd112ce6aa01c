// The source of a file's cases, which are all in the page. explorer.py packs them.
const OUTCOME = 2, GRADES = 7;
const FILTERS = {
  worse: (item) => item.was != null && item.rate < item.was,
  broke: (item) => item.firmness === "firm" && item.rate != null && item.rate < item.was,
  better: (item) => item.was != null && item.rate > item.was,
  failing: (item) => item.rate != null && item.rate < 1,
  flaky: (item) => item.rate > 0 && item.rate < 1,
  errors: (item) => item.now.some((sample) => !["pass", "fail"].includes(sample[OUTCOME])),
  all: () => true,
};
const failedChecks = (item) => item.now.flatMap((sample) => sample[GRADES].filter((grade) => grade[1] === false).map((grade) => text(grade[0])));

let lowered;
function matcher(term) {
  lowered ??= data.texts.map((one) => one.toLowerCase());
  const hits = lowered.map((one) => one.includes(term));
  const inSample = (sample) => searched(sample).some((number) => hits[number]);
  return (item) =>
    [item.id, item.category, item.firmness ?? "", ...item.labels].some((name) => name.toLowerCase().includes(term)) ||
    [item.inputs, item.expect, item.metadata].some((list) => list.some(([, value]) => hits[value])) ||
    item.now.some(inSample) ||
    item.before.some(inSample);
}

const caseSource = {
  choices: () => ({
    filters: Object.keys(FILTERS).filter((name) => name === "all" || data.cases.some(FILTERS[name])),
    categories: [...new Set(data.cases.map((item) => item.category))].sort(),
    checks: [...new Set(data.cases.flatMap(failedChecks))].sort(),
  }),
  find({ show, category, check, q, offset }) {
    const chosenCases = data.cases.filter((item) => (!category || item.category === category) && (!check || failedChecks(item).includes(check)));
    const found = termsOf(q).reduce((left, term) => left.filter(matcher(term)), chosenCases);
    const counts = Object.fromEntries(Object.entries(FILTERS).map(([name, test]) => [name, found.filter(test).length]));
    return { counts, total: data.cases.length, cases: found.filter(FILTERS[show]).slice(offset, offset + 25) };
  },
  one: (id) => data.cases.find((item) => item.id === id),
};
