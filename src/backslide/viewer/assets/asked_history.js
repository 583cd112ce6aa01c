// The history's rows (see history.js), which are asked for as they are needed.
globalThis.askForRows = ({ offset, ...filters }) => get("api/history", { ...data.asked, ...filters, row: offset });
globalThis.linkToCase = (id) => anchor(id, link("case", { suite: data.asked.suite, id }));
for (const code of document.querySelectorAll(".runs th code")) code.replaceChildren(anchor(code.textContent, link("run", { id: code.textContent })));
