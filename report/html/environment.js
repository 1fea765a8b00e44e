// What differs around the job: versions, switches, source files and the names of variables.

const COMPARISONS = { runs: "the two runs", ranks: "the ranks", replay: "the recording and the replay" };
const SORTS = { setting: "", source: "source file", variable: "variable" };

function differenceRow({ name, kind, variants, more }) {
  const sides = variants.map(({ who, value }) => h("div", h("span.soft", `${who}: `), value ?? "unknown"));
  return h("tr", h("th", { scope: "row", style: "width: 45%" }, h("code", name), " ", h("span.soft", SORTS[kind])), h("td", sides, more > 0 && h("div.soft", `and ${counted(more, "more rank")}`)));
}

function environmentSection({ environment }) {
  const parts = environment.map(({ between, rows }) =>
    rows.length > 0
      ? [h("h3", `Between ${COMPARISONS[between]}`), h("table", rows.map(differenceRow))]
      : [h("h3", `Between ${COMPARISONS[between]}`), h("p.soft", `No recorded version, switch${between === "replay" ? " or source file" : ", source file or variable"} differs.`)],
  );
  const hasVariables = environment.some(({ rows }) => rows.some(({ kind }) => kind === "variable"));
  return section(
    "environment", "Environment", null,
    parts.length > 0 ? parts : h("p.soft", "There is no other run, rank or replay to compare with."),
    hasVariables && h("p.soft", "A report never holds the values of variables. Equal letters stand for equal values."),
  );
}
