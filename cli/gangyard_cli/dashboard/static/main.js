// Connects the viewer's choices to the server's answers, and those to the page.

import { choose, chosen, onChoice } from "./choices.js";
import { capacityOf, readOccupancy, readTopology, resourcesOf } from "./cluster.js";
import { showDetail } from "./detail.js";
import { showDifferences } from "./differences.js";
import { byId, show, showOptions } from "./dom.js";
import { showEvictions } from "./evictions.js";
import { Feed } from "./feed.js";
import { showHeadline } from "./headline.js";
import { showLegend } from "./legend.js";
import { showMap } from "./map.js";
import { showQueues } from "./queues.js";
import { showMatches, showSearch } from "./search.js";
import { showSession } from "./session.js";
import { tenantsOf } from "./tenants.js";
import { showWaiting } from "./waiting.js";
import { moment } from "./words.js";

const DEFAULT_RESOURCE = "nvidia.com/gpu";

const topology = new Feed("topology", changed, { digest: readTopology });
const occupancy = new Feed("occupancy", changed, { digest: readOccupancy });
const overview = new Feed("overview", changed);
const workload = new Feed("workload", changed, { pause: 4000 });
const differences = new Feed("differences", changed, { pause: 4000 });
let resource = "",
  resources = [],
  scheduled = false;

function changed() {
  ask();
  if (scheduled) return;
  scheduled = true;
  requestAnimationFrame(() => {
    scheduled = false;
    const began = performance.now();
    render();
    performance.clearMeasures("render");
    performance.measure("render", { start: began });
  });
}

function ask() {
  resources = resourcesOf(topology.data ?? { shapes: [] }, overview.data?.resources ?? []);
  const before = resource,
    { namespace, queue, search } = chosen,
    slash = chosen.workload.indexOf("/");
  resource = chosen.resource || resources[0] || DEFAULT_RESOURCE;
  topology.ask({});
  // Amounts of the resource before would be shown in the wrong unit.
  overview.ask({ namespace, resource, queue, search }, resource !== before);
  occupancy.ask({ namespace, resource }, resource !== before);
  differences.ask({ namespace });
  const picked = {
    namespace: chosen.workload.slice(0, Math.max(0, slash)),
    name: chosen.workload.slice(slash + 1),
  };
  workload.ask(chosen.workload ? picked : null, true);
}

function render() {
  showDifferences(differences.data);
  if (showSession(overview.failure)) {
    byId("notice").hidden = true;
    byId("pulse").className = "faint";
    show(byId("pulse"), "Not live");
    return;
  }
  showConnection();
  showOptions(byId("resource"), [...new Set([...resources, resource])], resource);
  showDetail(workload, overview.data?.time ?? Date.now());
  if (!overview.data) return;
  const view = {
    resource,
    overview: overview.data,
    topology: topology.data,
    occupancy: occupancy.data,
  };
  if (view.topology && view.occupancy) {
    view.tenants = tenantsOf(view.occupancy, view.overview.queues, chosen.by);
    view.capacity = capacityOf(view.topology.nodes.values(), view.occupancy, resource);
    if (byId("by").value !== view.tenants.by) byId("by").value = view.tenants.by;
    showMap(view);
    showLegend(view);
  }
  for (const showPart of [showHeadline, showQueues, showWaiting, showEvictions, showMatches])
    showPart(view);
}

function showConnection() {
  const failure = overview.failure ?? occupancy.failure ?? topology.failure;
  const age =
    overview.failure && overview.data && ` This is the state of ${moment(overview.data.time)}.`;
  const again = failure?.status !== 403 && " Trying again.";
  byId("notice").hidden = !failure;
  show(byId("notice"), failure && [failure.message.replace(/\.?$/, "."), age, again]);
  byId("pulse").className = failure ? "bad" : overview.data ? "good" : "faint";
  show(byId("pulse"), failure ? "Not live" : overview.data ? "Live" : "Connecting");
}

function showChoices() {
  if (document.activeElement !== byId("namespace")) byId("namespace").value = chosen.namespace;
  showSearch();
  changed();
}

const alsoCleared = { tree: { zoom: "" }, by: { tenant: "" } };
for (const name of ["namespace", "resource", "tree", "by"]) {
  byId(name).addEventListener("change", ({ target }) =>
    choose({ [name]: target.value.trim(), ...alsoCleared[name] }),
  );
}
addEventListener(
  "keydown",
  ({ key }) => key === "Escape" && choose({ workload: "", tenant: "", queue: "", search: "" }),
);
new ResizeObserver(changed).observe(byId("map-frame"));
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", changed);
onChoice(showChoices);
showChoices();
