// What stands above the routes: the place, the totals and, for a fleet, its clusters and hosts.

import { addressOf } from "./api.js";
import { chart } from "./chart.js";
import { fill, find, link, make, setText } from "./dom.js";
import * as format from "./format.js";

const { count, plural, sum, STATES } = format;

export function showOverview(view) {
  const { fleet } = view;
  const open = view.routes.filter((route) => format.isOpen(format.stateOf(route)));
  document.title = `${open.length ? `(${open.length} open) ` : ""}${view.host} · sidefuse`;
  setText(find("#announcer"), open.length ? `${plural(open.length, "circuit")} open` : "No circuit is open");
  fill(
    find("#place"),
    fleet?.host && link(addressOf({ cluster: fleet.cluster }), "a", fleet.cluster),
    make("b", view.host),
    view.version && make("span.quiet", `${view.version} · up ${format.span(view.at - view.started_at)}`),
    view.draining && format.chip({ ...STATES.half_open, word: "Draining" }),
    ...(view.short_of ?? []).map((cause) => format.chip({ ...STATES.open, word: `Overloaded: ${cause}` })),
  );
  fill(find("#totals"), ...totals(view, open.length));
  // Zeros would say that all is well.
  const isBlind = fleet?.members.every(({ name, state }) => state !== "live" || (fleet.host && name !== fleet.host));
  find("#totals").hidden = Boolean(isBlind);
  setText(find("#nothing"), isBlind ? `Nothing is reported from ${view.host}.` : "No routes to show.");
  find("#clusters").hidden = !fleet || fleet.clusters.length < 2;
  find("#hosts").hidden = !fleet;
  if (fleet) showFleet(fleet);
}

function tile(title, value, note, tone = "", figure = null) {
  return make("div.card", make("h2", title), make(`p.value.${tone}`, value), make("p.quiet", note), figure);
}

function totals({ routes, fleet }, open) {
  const active = routes.map((route) => route.recent).filter(Boolean);
  const total = (key) => sum(active, (recent) => recent.counts[key]);
  const line = (key) => Array.from({ length: 60 }, (_, at) => sum(active, (recent) => recent[key][at] ?? 0));
  const rate = sum(active, (recent) => recent.rate);
  const share = rate && sum(active, (recent) => recent.rate * recent.error_share) / rate;
  const unrescued = total("unrescued");
  const live = fleet?.members.filter((member) => member.state === "live").length;
  const hosts = fleet?.members.filter((member) => member.state !== "gone").length;
  const missing = hosts - live;
  return [
    tile("Open circuits", count(open), `of ${plural(routes.length, "route")}`, open ? "bad" : ""),
    tile("Calls a second", format.rate(rate), `${count(sum(routes, (route) => route.in_flight))} in flight`, "",
      chart({ calls: line("calls"), errors: line("errors") }, 130, 44)),
    tile("Errors", format.percent(share), "failed, timed out or rejected"),
    tile("Errors callers saw", count(unrescued), `${count(total("fallbacks"))} answered by a fallback`,
      unrescued ? "bad" : ""),
    fleet && !fleet.host
      ? tile("Hosts reporting", `${live} of ${hosts}`,
        missing ? `${missing} left out of the figures` : "none is missing", missing || !live ? "warn" : "")
      : tile("Queued writes", count(sum(routes, (route) => route.queue_depth)), "waiting for delivery"),
  ];
}

function standing({ state, open, draining }) {
  if (state !== "live") return { rank: 0, tone: "warn", shape: "ring", word: state };
  if (open) return { rank: 1, ...STATES.open, word: `${open} open` };
  return draining ? { rank: 2, ...STATES.half_open, word: "draining" } : { rank: 3, ...STATES.closed, word: "ok" };
}

function entry(where, isCurrent, ...children) {
  const node = link(addressOf(where), "a.entry", ...children);
  if (isCurrent) node.ariaCurrent = "page";
  return node;
}

function showFleet({ cluster, clusters, host, members, discovery }) {
  const tabs = clusters.map(({ name, hosts, live, open }) => {
    const state = hosts && live === hosts ? "live" : `${live} of ${hosts} hosts`;
    const chips = [state !== "live" && standing({ state }), (open || state === "live") && standing({ state: "live", open })];
    return entry({ cluster: name }, name === cluster, make("b", name), ...chips.filter(Boolean).map(format.chip));
  });
  fill(find("#clusters"), ...tabs);

  const items = members
    .toSorted((a, b) => standing(a).rank - standing(b).rank)
    .map((member) => {
      const note = member.detail || member.hostname;
      const parts = [format.chip(standing(member)), make("span", member.name), note && make("span.quiet", note)];
      return make("li", entry({ cluster, host: member.name }, member.name === host, ...parts));
    });
  fill(find("#hosts ul"), ...items);
  find("#discovery").hidden = !discovery;
  setText(find("#discovery"), discovery);
}
