// The chain of events from the cause to the symptom.

const LINKS_AT_EACH_END = 4;

function chainItem(tone, label, title, about, source) {
  return h(tone ? `li.${tone}` : "li", h("p", label && h("span.label", label), title, " ", h("span.soft", about)), sourceLine(source));
}

function linkItem(link, before) {
  const source = placeOf(link.source) !== placeOf(before.source) && link.source;
  const spoiled = link.non_finite > 0 && `${whole(link.non_finite)} not finite`;
  if (!link.is_event) {
    const title = ["It reaches ", h("b", link.tensor ?? ""), ` at ${link.name}`];
    return chainItem(null, null, title, joined(`step ${whole(link.step)}`, link.type, spoiled), source);
  }
  const effect = link.error ? `raises ${firstLine(link.error)}` : link.type && `writes ${link.type}`;
  return chainItem(null, null, h("b", link.name), joined(PHASES[link.phase], link.module, effect, spoiled), source);
}

function pathItems(chain) {
  const items = chain.slice(1).map((link, at) => linkItem(link, chain[at])), folded = items.length - 2 * LINKS_AT_EACH_END;
  if (folded < 3) return items;
  const middle = h("details", h("summary", `${counted(folded, "more event")}`), h("ol.chain", items.slice(LINKS_AT_EACH_END, -LINKS_AT_EACH_END)));
  return [items.slice(0, LINKS_AT_EACH_END), h("li", middle), items.slice(-LINKS_AT_EACH_END)];
}

function chainSection({ verdict, chain, anomaly }) {
  const { symptom, findings: [first, ...later] } = verdict;
  if (!first || verdict.verdict !== "found") return null;
  const findingItem = (tone, label, finding) => {
    const culprit = finding.kernel ?? finding.op;
    const title = culprit ? [h("b", culprit), " ", firstLine(finding.summary)] : capital(firstLine(finding.summary));
    return chainItem(tone, label, title, whenOf(finding), finding.source);
  };
  const isNews = anomaly && anomaly.step >= first.step && anomaly.step <= symptom?.step && anomaly.message !== symptom.message;
  const sequels = [
    ...later.filter((finding) => !repeats(finding, symptom)).map((finding) => [finding.step, findingItem(null, "Then", finding)]),
    ...(isNews ? [[anomaly.step, chainItem("doubt", "First anomaly", anomaly.message, whenOf(anomaly))]] : []),
  ].sort(([a], [b]) => a - b);
  return section(
    "chain", "From cause to symptom", null,
    chain.length > 2 && h("p.soft", "The shortest way that the data took in the replay. There may be others."),
    h(
      "ol.chain",
      findingItem("cause", "Cause", first),
      pathItems(chain),
      sequels.map(([, item]) => item),
      symptom && chainItem("symptom", "Symptom", firstLine(symptomText(verdict)), whenOf(symptom), symptom.source),
    ),
  );
}
