"""Sets a verdict beside the truth, and counts."""

from collections import Counter

OUTCOMES = ("exact", "missed", "wrong")


def claims(finding):
    source, module = finding["source"] or {}, finding["module"] or ""
    in_job = source.get("file") in ("good.py", "bad.py")
    return finding | {
        "line": source.get("line") if in_job else source.get("file"),
        "module": module.partition(".")[2].removeprefix("module.") or None,
    }


def judge_fault(verdict, truth):
    """Only the first finding counts. To say less than the truth is a miss; anything else is wrong."""
    if verdict.get("verdict") not in ("found", "clean"):
        return "missed", verdict.get("reason") or verdict.get("error")
    if verdict["verdict"] == "clean":
        return "wrong", "clean"
    said = claims(verdict["findings"][0])
    errors = {name: said[name] for name in truth if said[name] != truth[name]}
    if not errors:
        return "exact", ""
    text = ", ".join(f"{name} is {value}, not {truth[name]}" for name, value in errors.items())
    return "missed" if set(errors.values()) == {None} else "wrong", text


def judge_healthy(verdicts):
    for verdict in verdicts:
        if verdict.get("verdict") != "clean":
            outcome = "wrong" if verdict.get("verdict") == "found" else "missed"
            return outcome, verdict.get("reason") or verdict.get("error") or verdict["findings"][0]["summary"]
    return "exact", ""


def row(title, results):
    counts = Counter(each["outcome"] for each in results)
    cells = (
        title,
        len({each["form"] for each in results}),
        len(results),
        sum(each["is_mock"] for each in results),
        sum(each["ranks"] > 1 for each in results),
        *(counts[each] for each in OUTCOMES),
    )
    return "| " + " | ".join(map(str, cells)) + " |"


def table(results):
    faults = [each for each in results if each["kind"] != "healthy"]
    lines = [
        "| Kind | Forms | Cases | On the mock | With 2 or 3 ranks | Exact | Missed | Wrong |",
        "|---" * 8 + "|",
    ]
    for kind in dict.fromkeys(each["kind"] for each in faults):
        lines.append(row(f"`{kind}`", [each for each in faults if each["kind"] == kind]))
    lines.append(row("All faults", faults))
    lines.append(row("Healthy", [each for each in results if each["kind"] == "healthy"]))
    lines.append(f"\n{sum(each['redrawn'] for each in faults)} draws changed nothing, and were drawn again.")
    return "\n".join(lines)
