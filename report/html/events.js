// The searchable table of events. Only the rows in view exist as elements.

const ROW_HEIGHT = 26, ROWS_DRAWN = 24, MOST_PIXELS = 8e6; // browsers limit an element's height
const FIRST_TEXT = 5, FIRST_OPERAND = 12; // of a row, as report/page_events.c writes it
const REMARKS = [[1, "failed"], [32, "unfinished"], [64, "buffers unknown"]];

function eventOf(row, strings) {
  const [step, number, phase, flags, line] = row;
  const [kind, name, module, file, code, detail, error] = row.slice(FIRST_TEXT, FIRST_OPERAND).map((at) => strings[at]);
  const operands = row.slice(FIRST_OPERAND).map(([isWritten, operand, type, digest, bad, peak]) => (
    { isWritten, name: strings[operand], type: strings[type], digest, bad, peak }
  ));
  const remarks = REMARKS.filter(([flag]) => flags & flag).map(([, remark]) => remark);
  const source = file ? { file, line, code } : null;
  return { step, number, phase: PHASES[phase], kind, name, module, source, detail, error, operands, remarks };
}

// Every word must occur in a row. Strings are shared between rows, so each is searched once.
function matcher(query, strings) {
  const tests = (query.toLowerCase().match(/not finite|\S+/g) ?? []).map((word) => {
    if (word === "not finite") return (row) => row.some((part) => part[4] > 0);
    const step = /^step:(\d+)$/.exec(word), place = /^(.*):(\d+)$/.exec(word);
    if (step) return (row) => row[0] === Number(step[1]);
    const hits = strings.map((text) => text.toLowerCase().includes(word));
    const isAtPlace = (row) => place && row[4] === Number(place[2]) && strings[row[FIRST_TEXT + 3]].toLowerCase().endsWith(place[1]);
    const isIn = (part, at) => (at >= FIRST_OPERAND ? hits[part[1]] || hits[part[2]] || (word.length >= 6 && part[3].startsWith(word)) : at >= FIRST_TEXT && hits[part]);
    return (row) => PHASES[row[2]] === word || isAtPlace(row) || row.some(isIn);
  });
  return (row) => tests.every((test) => test(row));
}

function rowOf(event) {
  const written = event.operands.filter(({ isWritten }) => isWritten);
  const bad = written.reduce((sum, operand) => sum + operand.bad, 0);
  const trouble = joined(bad > 0 && `${whole(bad)} not finite`, ...event.remarks);
  const cells = [
    whole(event.step),
    event.number < 0 ? "" : whole(event.number),
    (event.number >= 0 ? "" : event.kind === "host" ? "host state: " : "  ↳ ") + event.name,
    event.phase,
    joined(placeOf(event.source).split("/").at(-1), event.module),
    [trouble && h("span.bad", `${trouble} `), written.slice(0, 3).map(({ type }) => type).join(" ")],
    written[0]?.digest,
  ];
  return h("div.row", { role: "row" }, cells.map((cell) => h("span", { role: "gridcell" }, cell)));
}

function eventDetail(event) {
  const head = h("tr", ["", "Operand", "Type", "Largest finite", "Not finite", "Digest"].map((title) => h("th", title)));
  const operandRow = ({ isWritten, name, type, peak, bad, digest }) =>
    h("tr", h("td", isWritten ? "wrote" : "read"), h("td", name), h("td", type), h("td", peak), h(bad ? "td.bad" : "td", whole(bad)), h("td", h("code", digest)));
  return [
    h("h3", event.name, " ", h("span.soft", joined(event.kind, event.phase, event.module, ...event.remarks))),
    sourceLine(event.source),
    event.detail && h("div.soft", h("code", event.detail)),
    event.error && h("p.message.bad", event.error),
    event.operands.length > 0 && h("div.scrolls", { tabindex: 0 }, h("table", head, event.operands.map(operandRow))),
  ];
}

class EventTable {
  constructor(rows, { strings, cause }) {
    Object.assign(this, { rows, strings, cause, shown: [], chosen: 0 });
    const titles = ["Step", "Event", "Name", "Phase", "Where", "Wrote", "Digest"];
    this.body = h("div.body", { role: "rowgroup" });
    this.count = h("span", { id: "event-count", role: "status" });
    this.detail = h("div", { id: "event-detail" });
    const head = h("div.row.head", { role: "row" }, titles.map((title) => h("span", { role: "columnheader" }, title)));
    this.grid = h("div.rows", { role: "grid", tabindex: 0, "aria-label": "Events" }, head, this.body);
    this.grid.addEventListener("scroll", () => this.draw());
    this.grid.addEventListener("keydown", (event) => this.onKey(event));
  }

  // The pixels of scrolling that a row takes, which is less than its height in a very long table.
  get pitch() {
    return Math.min(ROW_HEIGHT, MOST_PIXELS / this.shown.length);
  }

  search(query) {
    const matches = matcher(query, this.strings);
    this.shown = [...this.rows.keys()].filter((at) => matches(this.rows[at]));
    this.count.textContent = (query.trim() ? `${whole(this.shown.length)} of ` : "") + counted(this.rows.length, "event");
    this.body.style.height = `${this.shown.length * this.pitch + (ROW_HEIGHT - this.pitch) * ROWS_DRAWN}px`;
    this.grid.setAttribute("aria-rowcount", this.shown.length + 1);
    const start = this.cause === null && !query ? this.shown.length : Math.max(0, this.shown.indexOf(this.cause));
    this.grid.scrollTop = (start - 6) * this.pitch;
    this.choose(start);
  }

  choose(position) {
    this.chosen = Math.max(0, Math.min(this.shown.length - 1, position));
    const fitting = Math.floor(this.grid.clientHeight / ROW_HEIGHT) - 2;
    const top = Math.max(this.grid.scrollTop, (this.chosen - fitting) * this.pitch);
    this.grid.scrollTop = Math.min(top, this.chosen * this.pitch);
    const row = this.rows[this.shown[this.chosen]];
    this.detail.replaceChildren(h("div", row ? eventDetail(eventOf(row, this.strings)) : h("p.soft", "No event matches.")));
    this.grid.setAttribute("aria-activedescendant", `event-${this.chosen}`);
    this.draw();
  }

  draw() {
    const scrolled = this.grid.scrollTop / this.pitch, first = Math.floor(scrolled);
    this.body.replaceChildren(...this.shown.slice(first, first + ROWS_DRAWN).map((at, offset) => {
      const position = first + offset, row = rowOf(eventOf(this.rows[at], this.strings));
      row.classList.toggle("cause", at === this.cause);
      row.style.top = `${this.grid.scrollTop + (position - scrolled) * ROW_HEIGHT}px`;
      row.addEventListener("click", () => this.choose(position));
      return fill(row, [{ id: `event-${position}`, "aria-rowindex": position + 2, "aria-selected": position === this.chosen }]);
    }));
  }

  onKey(event) {
    const by = { ArrowUp: -1, ArrowDown: 1, PageUp: -12, PageDown: 12, Home: -Infinity, End: Infinity }[event.key];
    if (!by) return;
    event.preventDefault();
    this.choose(this.chosen + by);
  }
}

function eventsSection({ rows, about }) {
  if (rows.length === 0) {
    const advice = "This report has no events. They come from the replays of steptrace bisect, or from record --events.";
    return section("events", "Events", null, h("p.soft", advice));
  }
  const table = new EventTable(rows, about);
  const box = h("input", { type: "search", "aria-label": "Search the events", placeholder: `Search: a name, file.py:12, step:${rows.at(-1)[0]}, not finite` });
  box.addEventListener("input", () => table.search(box.value));
  addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target === box) return;
    event.preventDefault();
    box.focus();
  });
  requestAnimationFrame(() => table.search(""));
  const origin = ` of rank ${about.rank}, hashed in the ${about.replayed ? "replay" : "recording"}`;
  return section("events", "Events", box, h("p.soft", table.count, origin), table.grid, table.detail);
}
