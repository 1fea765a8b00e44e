// The verdict, with its source lines.

const KINDS = {
  non_finite: "A number stopped being finite",
  compute: "The computation differs",
  input: "The inputs differ",
  rng: "The random numbers differ",
  state: "The state differs",
  bad_index: "An index is out of range",
  fault: "A kernel faulted",
  library_error: "A library call failed",
  exception: "The job raised an exception",
  unseen_write: "Memory changed behind the operators",
  uninitialised_read: "Unwritten memory was read",
  control_flow: "The code took another path",
  collective_mismatch: "The ranks' collectives do not match",
  stuck: "A rank is stuck",
  dead_rank: "A rank died",
  replica_drift: "Replicas drifted apart",
  nondeterministic: "The result changes from run to run",
  race: "Two streams race",
  hang: "The job hung",
  divergence: "The runs part",
  crash: "The job crashed",
  killed: "The job was killed",
  exit: "The job exited",
};

const FIDELITIES = {
  exact: "It matched the recording bit for bit.",
  inexact: "It started as recorded, and its results differ as much as two replays do.",
  approximate: "It rolled forward through steps that vary, and differs as much as two replays do.",
  diverged: "It diverged from the recording.",
};

const kindOf = ({ kind }) => KINDS[kind] ?? capital(kind.replaceAll("_", " "));

function listing(source, excerpt) {
  if (!source?.line) return null;
  const { first, lines } = excerpt?.lines.length ? excerpt : { first: source.line, lines: [source.code ?? ""] };
  const rows = lines.map((text, at) => h(first + at === source.line ? "mark" : "span", { "data-line": first + at }, text));
  const isBlank = (row) => row.tagName !== "MARK" && row.textContent.trim() === "";
  const shown = rows.slice(rows.findIndex((row) => !isBlank(row)), rows.findLastIndex((row) => !isBlank(row)) + 1);
  return h("figure.listing", h("figcaption", placeOf(source)), h("pre.scrolls", { tabindex: 0 }, shown));
}

function circumstances(finding) {
  const counter = finding.job_counter;
  return joined(
    finding.kernel && finding.op && `in ${finding.op}`,
    finding.phase,
    finding.module && `module ${finding.module}`,
    finding.micro_batch > 0 && `micro-batch ${finding.micro_batch}`,
    finding.event !== null && `event ${whole(finding.event)} of ${whole(finding.events)}`,
    counter && !counter.endsWith(` ${finding.step}`) && `the job's ${counter}`,
  );
}

// A detail that quotes source sets it off by three spaces.
function detailItem(line) {
  const [words, ...code] = line.split("   ");
  return h("li.message", words, code.length > 0 && h("div.soft", h("code", code.join("   "))));
}

// A mismatch of collectives is its own symptom, and is not said twice.
const symptomText = ({ symptom, findings }) => (symptom.message === findings[0]?.summary ? kindOf(symptom).toLowerCase() : symptom.message);

function findingBody(finding, excerpt) {
  const culprit = finding.kernel ?? finding.op;
  return [
    h("p.lead.message", culprit ? [h("b", culprit), " ", finding.summary] : capital(finding.summary)),
    h("p.soft", circumstances(finding)),
    listing(finding.source, excerpt),
    finding.details.length > 0 && h("ul", finding.details.map(detailItem)),
  ];
}

function opening({ verdict, bisected, excerpts }) {
  const { symptom, findings, reason } = verdict;
  const title = (item) => `${kindOf(item)} at ${whenOf(item)}`;
  if (verdict.verdict === "clean") {
    return { tone: "good", label: "Clean", title: "Nothing is wrong", body: h("p.lead", `${capital(reason)}.`) };
  }
  if (verdict.verdict === "inconclusive") {
    const body = h("p.lead.message", `${capital(reason)}.`);
    return { tone: "doubt", label: "Inconclusive", title: "The evidence does not decide", body };
  }
  if (findings.length > 0) {
    const [first] = findings;
    const label = first.kernel ? "First bad kernel" : first.op ? "First bad operator" : "Cause";
    return { tone: "cause", label, title: title(first), body: findingBody(first, excerpts[0]), shown: first };
  }
  const body = [
    h("p.lead.message", symptom.message),
    listing(symptom.source),
    bisected === null && h("p", "This is what the records alone say. The command below looks for the cause."),
  ];
  return { tone: "symptom", label: "Symptom only", title: title(symptom), body, shown: symptom };
}

function facts({ verdict, excerpts }, shown) {
  const { symptom, replay, notes, next } = verdict;
  const fact = (name, ...body) => [h("dt.label", name), h("dd", body)];
  const other = (finding, at) => {
    const title = `${kindOf(finding)} at ${whenOf(finding)}`;
    const body = findingBody(finding, excerpts[at]);
    if (verdict.verdict !== "found") return fact("Candidate", h("b", title), body);
    return !repeats(finding, symptom) && fact("Then", h("details", h("summary", title), body));
  };
  return h(
    "dl.facts",
    verdict.findings.map((finding, at) => finding !== shown && other(finding, at)),
    symptom && symptom !== shown &&
      fact("Symptom", h("p.message", `${capital(whenOf(symptom))}: ${symptomText(verdict)}`), sourceLine(symptom.source)),
    replay && fact("Replay", FIDELITIES[replay.fidelity], replay.varying && ` The event that varies is ${replay.varying}.`),
    notes.length > 0 && fact("Notes", notes.map((note) => h("p.message", note))),
    next && verdict.verdict !== "clean" && fact("Next", h("code.command", next)),
  );
}

// Whether a finding only says again what the job died of.
function repeats(finding, symptom) {
  return finding.kind === "exception" && finding.step === symptom?.step && finding.op === null &&
    placeOf(finding.source) === placeOf(symptom.source);
}

function verdictSection(story) {
  const { tone, label, title, body, shown } = opening(story);
  const more = facts(story, shown);
  document.title = `${title} · steptrace`;
  const head = [h("div.label", label), h("h1", title)];
  const card = h("section", { id: "verdict", "data-title": "Verdict", class: tone }, head, body);
  return fill(card, [more.hasChildNodes() && more]);
}
