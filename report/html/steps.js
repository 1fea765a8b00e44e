// The charts and the map, over the whole run or close up.

function marksOf({ verdict, anomaly }) {
  const [first] = verdict.findings;
  const { symptom } = verdict;
  const isFound = verdict.verdict === "found";
  return [
    first && { ...first, tone: isFound ? "cause" : "doubt", name: isFound ? "cause" : "candidate" },
    anomaly && { ...anomaly, tone: "doubt", name: "first anomaly" },
    symptom && { ...symptom, tone: "symptom", name: symptom.kind === "divergence" ? "first difference" : "symptom" },
  ].filter(Boolean);
}

// Marks with the same key become one, in the colour of the first.
function merged(marks, keyOf) {
  const byKey = new Map();
  for (const mark of marks) byKey.set(keyOf(mark), [...(byKey.get(keyOf(mark)) ?? []), mark]);
  return [...byKey.values()].map((same) => {
    const name = new Intl.ListFormat("en-GB").format(same.map((mark) => mark.name));
    return { ...same[0], name, text: `${capital(name)}: step ${whole(same[0].step)}` };
  });
}

// Curves that differ in their last digits look like one, so the difference is drawn too.
function withGap(view) {
  const { good } = view;
  const gap = view.loss.map(([, mean], bin) => {
    const other = good.loss[bin]?.[1] ?? null, difference = mean === null || other === null ? null : mean - other;
    return [difference, difference, difference, 0];
  });
  return { ...view, gap, good: null };
}

function chartsOf(story, frame, marks) {
  const { view } = frame;
  const source = story.norm_source ? `from ${story.norm_source}` : "of a rank's own gradients, at the update";
  const drawn = [["loss", "Loss", null], ["norm", "Gradient norm", source]].filter(([key]) => hasNumbers(view, key));
  const lacking = [["loss", "loss"], ["norm", "gradient norm"]].filter(([key]) => !hasNumbers(view, key)).map(([, name]) => name);
  const gaps = view.good?.first === view.first && view.good.width === view.width && withGap(view);
  const hasRanges = drawn.some(([key]) => view[key].some(([low, , high]) => high > low));
  return [
    drawn.map(([key, title, remark], at) => chart(frame, key, title, remark, marks, at === 0)),
    drawn.length > 0 && h(
      "div.legend.soft",
      view.good && [h("span", h("i", { style: "background: var(--line)" }), "bad run"), h("span", h("i", { style: "background: var(--good)" }), "good run, dashed")],
      hasRanges && h("span", `The line is the mean of ${view.width > 1 ? counted(view.width, "step") : "a step"} over all ranks, and the bar goes from the lowest to the highest.`),
    ),
    gaps && hasNumbers(gaps, "gap") && chart({ ...frame, view: gaps }, "gap", "Difference in loss", "bad run minus good run", marks, false),
    lacking.length > 0 && h("p.soft", `The records of these steps hold no ${lacking.join(" and no ")}.`),
  ];
}

function stepsSection(story) {
  if (story.ranks.length === 0) return null;
  const charts = h("div"), map = h("div");
  const measures = MEASURES.filter(({ at }) => story.views[0].cells.some((cell) => cell[at] !== null));
  let view, measure, width = 0;
  const draw = () => {
    if (!width) return;
    const frame = frameOf(view, width), marks = marksOf(story).filter(({ step }) => frame.holds(step));
    charts.replaceChildren(h("div", chartsOf(story, frame, merged(marks, ({ step }) => step))));
    map.replaceChildren(rankMap(story, frame, measure, merged(marks, whenOf)));
  };
  const zoom = choice("Steps shown", ["Whole run", "Close up"].slice(0, story.views.length), (at) => {
    view = story.views[at];
    draw();
  });
  const shade = choice("What the map shows", measures.map(({ name }) => name), (at) => {
    measure = measures[at];
    draw();
  });
  new ResizeObserver(() => {
    if (width === charts.clientWidth) return;
    width = charts.clientWidth;
    requestAnimationFrame(draw);
  }).observe(charts);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
  return section("steps", "Steps", zoom, charts, map, shade && h("p", h("span.soft", "Shade by "), shade));
}
