// Shadow mode: its notice, and where Gangyard would have decided otherwise.

import { keyOf, workloadLink } from "./choices.js";
import { byId, h, show } from "./dom.js";
import { count, moment, phrase, plural, since } from "./words.js";

const SHOWN = 50;
const kindOf = ({ kind }) => phrase(String(kind), "DIFFERENCE_KIND_");
const hours = (value = 0) => `${value < 10 ? value.toFixed(2) : count(value)} GPU-hours`;

/** Outside shadow mode the report is empty. */
export function showDifferences(report) {
  const isShadow = Boolean(report?.viewTime);
  byId("shadow").hidden = byId("differences").hidden = !isShadow;
  if (!isShadow) return;
  const { peer = "Another scheduler", totals, current = [], past = [], incomplete } = report;
  const now = Date.parse(report.viewTime),
    findings = [...current, ...past];
  show(
    byId("shadow"),
    h("strong", "Shadow mode: nothing is changed."),
    ` ${peer} schedules this cluster. The reasons and estimates here are Gangyard's.`,
    report.staleReason
      ? h("strong", ` This is as of ${moment(report.viewTime)}: ${report.staleReason}.`)
      : "",
  );
  show(
    byId("differences"),
    h(
      "div.title",
      h("h2", "Where Gangyard differs"),
      h("span.faint", { title: moment(report.startTime) }, `in ${since(report.startTime, now)}`),
    ),
    h("div.totals", totals.map(totalOf)),
    findings.length
      ? h(
          "ul.scroll",
          findings.slice(0, SHOWN).map((each) => findingOf(each, now)),
        )
      : h("p.empty", "No differences so far."),
    (incomplete || findings.length > SHOWN) &&
      h("p.more", "There may be more: gangyard differences -o json lists all that is known."),
  );
}

function totalOf(total) {
  return h(
    "p",
    h("span.faint", kindOf(total)),
    h("strong", hours(total.gpuHours)),
    h("span.faint.small", plural(total.findings ?? 0, "finding")),
  );
}

function findingOf(finding, now) {
  const { startTime, endTime, gpus = 0, gpuHours, message } = finding;
  const when = endTime ? `${since(endTime, now)} ago` : `for ${since(startTime, now)}`;
  return h(
    "li",
    { "data-key": `${finding.kind} ${keyOf(finding)} ${startTime}` },
    h(
      "p.spread",
      h(
        "span",
        h(endTime ? "span.badge" : "span.badge.warn", kindOf(finding)),
        " ",
        workloadLink(keyOf(finding)),
      ),
      h("span.faint.tight", `${plural(Number(gpus), "GPU")}, ${when}, ${hours(gpuHours)}`),
    ),
    h("p.faint.small", message),
  );
}
