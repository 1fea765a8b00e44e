// Puts the page together.

const dataOf = (id) => JSON.parse(document.getElementById(id).textContent);
const story = dataOf("story-data");
const sections = [
  verdictSection(story),
  stepsSection(story),
  standstillSection(story),
  chainSection(story),
  eventsSection(dataOf("event-data")),
  environmentSection(story),
].filter(Boolean);

const about = joined(
  story.good === null ? story.trace : `${story.trace} against ${story.good}`,
  story.attempt !== null && `attempt ${story.attempt}`,
  story.status,
  counted(story.ranks.length, "rank"),
  `${counted(story.steps, "step")} finished`,
);
const links = sections.slice(1).map(({ id, dataset }) => h("a", { href: `#${id}` }, dataset.title));
const when = story.bisected !== null && `bisected ${new Date(story.bisected * 1000).toISOString().slice(0, 16).replace("T", " ")} UTC`;
fill(document.getElementById("top"), [h("span", h("b", "steptrace"), ` · ${about}`), h("nav", links)]);
fill(document.querySelector("main"), [sections, h("footer.soft", joined(`steptrace ${story.version}`, when))]);
