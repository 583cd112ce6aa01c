// The source of a page's cases (see case_list.js), which are asked for as they are needed.
let newest = 0;
const caseSource = {
  choices: () => get(`${data.source.path}/choices`, data.source.values),
  /** A search reads every sample, so it waits for a pause in the typing. case_list.js drops the overtaken answers. */
  async find(filters) {
    const own = ++newest;
    if (filters.q) await new Promise((resume) => setTimeout(resume, 200));
    return own === newest ? get(data.source.path, { ...data.source.values, ...filters }) : null;
  },
  one: (id) => get(`${data.source.path}/one`, { ...data.source.values, case: id }),
};
