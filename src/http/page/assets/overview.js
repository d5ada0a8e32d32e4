// The first view: what is wrong, then controllers, caches and what has lately been asked of them.

import {activity} from './activity.js';
import {chart, sum} from './chart.js';
import {h} from './dom.js';
import {age, bytes, number} from './format.js';
import {LONG_WAIT_SECONDS, isSilent, verdictView} from './health.js';
import {NO_PANEL, keyOf, link, place} from './place.js';
import {reconcileButton} from './ring.js';
import * as sources from './sources.js';
import {redraw} from './store.js';
import {
  NARROW_THE_NAMESPACE, ago, aside, badge, count, errorText, muted, nextRun, note, objectLink, section, shown, table,
} from './widgets.js';

/** Failing objects shown for each controller: few enough to leave the rest in sight, and on request. */
const [FEW_FAILING, MOST_FAILING] = [5, 100];

let failingShown = FEW_FAILING;

export function overview() {
  return [
    verdictView(),
    failingObjects(),
    section('Controllers', null, shown(sources.controllers(), ({items}) =>
      items.length ? controllerTable(items) : note('No controllers.'))),
    section('Caches', null, shown(sources.caches(), ({items}) =>
      items.length ? cacheTable(items) : note('No caches.'))),
    activity(),
  ];
}

function failingObjects() {
  const controllers = (sources.controllers().data?.items ?? []).filter(({failing}) => failing > 0);
  if (!controllers.length) return null;
  const {namespace} = place();
  const queues = controllers.map(({name}) => sources.queue(name, namespace, MOST_FAILING));
  const rows = controllers.flatMap((controller, index) =>
    (queues[index].data?.failing ?? []).slice(0, failingShown).map((status) => ({controller, status})));
  const total = sum(controllers.map(({failing}) => failing));
  const hasMore = queues.some(({data}) => data && data.failing.length > FEW_FAILING);
  const toggle = () => {
    failingShown = failingShown === FEW_FAILING ? MOST_FAILING : FEW_FAILING;
    redraw();
  };

  const remark = [
    rows.length < total && `${number(rows.length)} of ${number(total)}`,
    namespace && h('span', {}, `only in ${namespace}`),
    hasMore && h('button', {onclick: toggle}, failingShown === FEW_FAILING ? 'Show more' : 'Show fewer'),
  ];
  return section('Failing objects', remark,
    rows.length > 0 && table(rows, ({controller, status}) => `${controller.name} ${keyOf(status)}`, [
      {
        title: 'Object',
        kind: 'lead',
        cell: ({controller, status}) => [objectLink(controller.cache, status), aside(controller.name)],
      },
      {title: 'Error', kind: 'prose', cell: ({status}) => h('div', {class: 'clipped'}, errorText(status.error))},
      {title: 'Failures', kind: 'number', hint: 'In a row', cell: ({status}) => number(status.failures)},
      {title: 'Next run', kind: 'number', cell: ({status}) => h('span', {class: 'steady'}, nextRun(status))},
      {title: 'Action', kind: 'action', cell: ({controller, status}) => reconcileButton(controller, keyOf(status))},
    ]),
    queues.map((queue) => shown(queue, () => null, NARROW_THE_NAMESPACE)),
    !rows.length && queues.every(({data}) => data) && note(namespace ? 'None in this namespace.' : 'None now.'));
}

/** @param {Api.Controller[]} controllers */
function controllerTable(controllers) {
  /** @type {(title: string, lane: keyof Api.Controller['lanes'], what: string) => Column<Api.Controller>} */
  const lane = (title, lane, what) =>
    ({title, kind: 'number', hint: `Queued for ${what}`, cell: ({lanes}) => count(lanes[lane], 'busy')});
  return table(controllers, ({name}) => name, [
    {
      title: 'Controller',
      kind: 'lead',
      cell: ({name, kind, apiVersion, blockedBy}) => [
        h('a', {href: link({...NO_PANEL, queue: name}), title: 'Show its queue'}, name),
        blockedBy && badge('cannot run', 'warn'),
        aside(`${kind} · ${apiVersion}`),
      ],
    },
    {title: 'Runs, last 15 minutes', kind: 'prose', cell: ({recentRuns}) => chart(recentRuns)},
    lane('Queued: trigger', 'trigger', 'a trigger or a webhook'),
    lane('change', 'change', 'a watch event, a retry or a requeue'),
    lane('background', 'background', 'start-up, a resync or a rewind'),
    {
      title: 'Oldest wait',
      kind: 'number',
      cell: ({oldestWaitSeconds: seconds}) => seconds > 0
        ? h('span', {class: seconds > LONG_WAIT_SECONDS && 'strong warn'}, age(seconds * 1000))
        : muted('–'),
    },
    {
      title: 'Running',
      kind: 'number',
      cell: ({running, concurrency}) => [count(running, 'busy'), muted(` / ${number(concurrency)}`)],
    },
    {title: 'Failing', kind: 'number', cell: ({failing}) => count(failing, 'bad')},
    {title: 'Runs', kind: 'number', hint: 'Since the process started', cell: ({runs}) => count(runs)},
  ]);
}

/** @param {Api.Cache[]} caches */
function cacheTable(caches) {
  return table(caches, ({name}) => name, [
    {
      title: 'Cache',
      kind: 'lead',
      cell: (cache) => [
        cache.expose
          ? h('a', {href: link({...NO_PANEL, view: 'objects', cache: cache.name, selector: ''})}, cache.name)
          : cache.name,
        aside(scope(cache)),
      ],
    },
    {title: 'State', cell: ({bookmark}) => [badge(bookmark.state), laggards(bookmark)]},
    {title: 'Used by', kind: 'prose', cell: ({usedBy}) => muted(usedBy.join(', ') || '–')},
    {title: 'Objects', kind: 'number', cell: ({objects}) => count(objects)},
    {title: 'Memory', kind: 'number', cell: (cache) => bytes(cache.bytes)},
    {title: 'Bookmark', kind: 'number', hint: 'The last resourceVersion', cell: ({bookmark}) => version(bookmark)},
    {
      title: 'Last contact',
      kind: 'number',
      hint: 'When the API server last answered',
      cell: (cache) => h('span', {class: isSilent(cache) && 'strong warn'}, ago(cache.bookmark.lastContactAt)),
    },
    {title: 'Last change', kind: 'number', cell: ({bookmark}) => ago(bookmark.lastEventAt)},
    {title: 'Lists', kind: 'number', cell: ({bookmark}) => count(bookmark.lists)},
    {title: 'Reconnects', kind: 'number', cell: ({bookmark}) => count(bookmark.reconnects)},
    {
      title: 'Rewinds',
      kind: 'number',
      hint: 'How often the cluster went back in time',
      cell: ({bookmark}) => count(bookmark.rewinds, 'warn'),
    },
  ]);
}

/** @param {Api.Cache} cache */
function scope({kind, namespaces, labelSelector, fieldSelector, metadataOnly, expose}) {
  const where = namespaces.length > 3 ? `${namespaces.length} namespaces` : namespaces.join(', ');
  const parts = [kind, where, labelSelector, fieldSelector, metadataOnly && 'metadata only', !expose && 'not exposed'];
  return parts.filter(Boolean).join(' · ');
}

/**
 * Of several watches, those that are not watching.
 * @param {Api.Cache['bookmark']} bookmark
 */
function laggards({watches}) {
  const names = watches.filter(({state}) => state !== 'watching').map(({namespace}) => namespace);
  return watches.length > 1 && names.length > 0 && aside(`in ${names.length > 2 ? names.length : names.join(', ')}`);
}

/** @param {Api.Cache['bookmark']} bookmark */
function version({resourceVersion, watches}) {
  if (watches.length < 2) return resourceVersion ?? muted('–');
  const each = watches.map((watch) => `${watch.namespace}: ${watch.resourceVersion ?? '–'}`);
  return h('span', {title: each.join('\n')}, `${watches.length} watches`);
}
