// Who waits for whom, and the ranks' last collectives side by side.

const STATES = {
  raised: ["raised an exception", "raised an exception"],
  exited: ["has exited", "have exited"],
  died: ["ended with no exception and no exit", "ended with no exception and no exit"],
  elsewhere: ["is in no collective", "are in no collective"],
};

const stateOf = ({ state, count }) => STATES[state][count === 1 ? 0 : 1];

function waitLine(column, isCause) {
  const who = h(isCause ? "span.chip.cause" : "span.chip", column.ranks);
  if (!column.wait) return h("li", who, ` ${stateOf(column)}`, column.place && [", last seen at ", h("code", placeOf(column.place))]);
  const verb = column.count === 1 ? " waits " : " wait ";
  const place = column.wait.source && [" at ", h("code", placeOf(column.wait.source))];
  return h("li", who, verb, column.awaited && ["for ", h("span.chip", column.awaited), " "], "in ", h("b", column.wait.what), place);
}

function callCell(column, offset) {
  const call = column.calls[column.anchor + offset];
  const tone = offset === 0 && column.disagrees ? ".cause" : call?.waits ? ".doubt" : "";
  if (!call) {
    const isEnd = column.anchor + offset === column.calls.length && !column.wait;
    return isEnd ? h("td.cause", h("b", "No further call"), h("span.soft", placeOf(column.place))) : h("td");
  }
  const marks = joined(tone === ".cause" && "does not match", call.waits && "waits here");
  return h(
    `td${tone}`,
    { title: joined(`call ${call.number} in ${call.group}`, placeOf(call.source), call.source?.code) },
    h("b", call.what),
    h("span.soft", joined(`step ${whole(call.step)}`, placeOf(call.source).split("/").at(-1))),
    tone && [h("span.soft", `call ${whole(call.number)} in group ${call.group.split("|")[0]}`), h("span.tone", capital(marks))],
  );
}

function standstillSection({ standstill, verdict }) {
  if (!standstill) return null;
  const columns = standstill.columns.toSorted((a, b) => b.disagrees - a.disagrees);
  const before = Math.max(...columns.map(({ anchor }) => anchor));
  const after = Math.max(...columns.map(({ anchor, calls, wait }) => calls.length - anchor + (wait ? 0 : 1)));
  const rows = Array.from({ length: before + after }, (_, at) => h("tr", columns.map((column) => callCell(column, at - before))));
  const isBlamed = (column) => column.count === 1 && column.ranks === `rank ${verdict.findings[0]?.rank}` && verdict.verdict === "found";
  return section(
    "collectives", "Collectives", null,
    h("h3", "Who waits for whom"),
    h("ul.waits", columns.map((column) => waitLine(column, isBlamed(column)))),
    h("h3", "The last calls, side by side"),
    h("div.scrolls", { tabindex: 0 }, h("table.calls", h("tr", columns.map(({ ranks }) => h("th", { scope: "col" }, capital(ranks)))), rows)),
    columns.some(({ count }) => count > 1) && h("p.soft", "Ranks that made the same calls from the same lines share a column. It names the groups of the first."),
    standstill.left_out > 0 && h("p.soft", `Not shown: ${counted(standstill.left_out, "more rank")} with other calls.`),
    verdict.waits.length > 0 && h("details", h("summary", "The waits group by group"), h("ul.soft", verdict.waits.map((line) => h("li", line)))),
  );
}
