"""A report as JUnit XML. It has a failure only where the gate blocks, and an error only where it cannot tell."""

from collections import Counter
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from backslide.report import Report
from backslide.reports import wording
from backslide.reports.wording import Summary
from backslide.text.escape import xml_text
from backslide.text.format import percent

_COUNTS = {"failures": "failure", "errors": "error", "skipped": "skipped"}


def render(report: Report, *, include_text: bool = False) -> str:
    """One test for the whole suite, one for each category, and one for each case outside the hold-out."""
    summary = report.to_dict()
    root = Element("testsuites", name=xml_text(summary["suite"]))
    _gate(SubElement(root, "testsuite", name=xml_text(f"{summary['suite']} gate")), summary)
    _cases(SubElement(root, "testsuite", name=xml_text(f"{summary['suite']} cases")), report, include_text)
    for element in (root, *root):
        tags = Counter(child.tag for child in element.iter())
        element.set("tests", str(tags["testcase"]))
        element.attrib.update({name: str(tags[tag]) for name, tag in _COUNTS.items()})
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, encoding="unicode")}\n'


def _gate(suite: Element, summary: Summary) -> None:
    own: dict[str | None, list[Summary]] = {row["category"]: [] for row in summary["categories"]} | {None: []}
    for finding in summary["findings"]:
        own.get(finding.get("category"), own[None]).append(finding)
    for row in (summary, *summary["categories"]):
        name = row.get("category")
        test = _test(suite, f"{summary['suite']}.gate", "all cases" if name is None else name)
        for tag, status in (("failure", "regressed"), ("error", "undecided")):
            if lines := wording.findings({"findings": own[name]}, status):
                SubElement(test, tag, message=xml_text(lines[0]), type=status).text = xml_text(
                    "\n".join(lines)
                )
                break
        rates = f"pass {percent(row['pass_rate'])} ({wording.interval(row)})"
        SubElement(test, "system-out").text = f"{rates}, baseline {percent(row['baseline_rate'])}"


def _cases(suite: Element, report: Report, include_text: bool) -> None:
    summary = report.to_dict()
    blocking = [finding for finding in summary["findings"] if finding["status"] == "regressed"]
    named = {finding.get("case_id") for finding in blocking}
    categories = {finding.get("category") for finding in blocking if finding["kind"] != "threshold"}
    below_floor = any(finding["kind"] == "threshold" for finding in blocking)
    worse = {flip["case_id"]: flip for flip in wording.worse_flips(summary)}
    for case in report.views.rows("from case_metrics order by category, case_id"):
        test = _test(suite, f"{summary['suite']}.{case['category']}", case["case_id"])
        if case["pass_rate"] == 1:
            continue
        message = f"{case['passes']} of {case['scored']} scored samples passed"
        if flip := worse.get(case["case_id"]):
            message += f", and {percent(flip['baseline_rate'])} in the baseline"
            message += f" ({flip['reason']})" if include_text and flip["reason"] else ""
        in_blocked = flip and not categories.isdisjoint([None, case["category"]])
        if case["case_id"] in named or in_blocked or (below_floor and case["scored"]):
            SubElement(test, "failure", message=xml_text(f"{message}."), type="regressed")
        else:
            SubElement(test, "skipped", message=xml_text(f"{message}. This case does not block."))


def _test(suite: Element, group: str, name: str) -> Element:
    return SubElement(suite, "testcase", classname=xml_text(group), name=xml_text(name))
