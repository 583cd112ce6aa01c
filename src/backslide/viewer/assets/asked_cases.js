// The source of a page's cases (see case_list.js), which are asked for as they are needed.
const caseSource = {
  choices: () => get(`${data.source.path}/choices`, data.source.values),
  find: (filters) => get(data.source.path, { ...data.source.values, ...filters }),
  one: (id) => get(`${data.source.path}/one`, { ...data.source.values, case: id }),
};
