// Children and their health, changes, previews, blocked prunes, pauses and rollouts.

import assert from 'node:assert/strict';
import {test} from 'node:test';

import {button, heading, open, region, serve, settled, world} from './harness.js';
import {eventually} from './world.js';

const panelOf = (url, key) => `${url}/#cache=widgets.test.example.com&object=${key}`;

async function configMaps(namespace) {
  const {items} = await world.kubernetes('GET', `/api/v1/namespaces/${namespace}/configmaps`);
  return Object.fromEntries(items.map(({metadata}) => [metadata.name, metadata.labels.colour]));
}

/** A blue child is healthy, a red one degraded, and any other progressing. */
function judgedByColour(namespace, settings) {
  const controller = {...world.controller([namespace]), ...settings};
  const colour = 'self.metadata.labels.colour';
  controller.owns[0].health = {healthy: `${colour} == 'blue'`, degraded: `${colour} == 'red'`, message: `'it is ' + ${colour}`};
  return {controllers: [controller]};
}

test('a panel shows each child with its health, and what each run changed', async () => {
  const {url} = await serve('health', ['shop'], judgedByColour('health'));
  const page = await open(panelOf(url, 'health/shop'));
  const [children, runs] = [region(page, 'Children of widgets'), region(page, 'Runs of widgets')];
  await children.getByRole('row', {name: 'ConfigMap health/shop healthy'}).waitFor();
  await runs.getByRole('row', {name: /startup created ConfigMap health\/shop/}).waitFor();

  world.flags.set('health/shop', {colour: 'red'});
  await button(runs, 'Reconcile health/shop').click();
  await region(page, 'Receipt').getByText(/updated ConfigMap health\/shop.*metadata\.labels\.colour/).waitFor();
  await runs.getByRole('row', {name: /trigger updated ConfigMap health\/shop metadata\.labels\.colour/}).waitFor();
  await children.getByRole('row', {name: 'ConfigMap health/shop degraded it is red'}).waitFor();
  await children.getByRole('link', {name: 'health/shop'}).click();
  await region(page, 'Object').getByText('"kind": "ConfigMap"').waitFor();

  await button(page, 'Close').click();
  await heading(page, '1 object is degraded').waitFor();
  await region(page, 'Waiting or unhealthy').getByRole('row', {name: /health\/shop .* degraded .* it is red/}).waitFor();
});

test('the changes that a run does not list are counted', async () => {
  const controller = world.controller(['counted']);
  controller.template.children = [{$forEach: 'lists.range(103)', apiVersion: 'v1', kind: 'ConfigMap', metadata: {name: 'map-${item}'}}];
  const {url} = await serve('counted', ['shop'], {controllers: [controller]});
  const page = await open(panelOf(url, 'counted/shop'));
  await region(page, 'Runs of widgets').getByText('Changes left out: 3.').waitFor();
});

test('Preview shows the diff of one object or of many, and writes nothing', async () => {
  const {url} = await serve('preview', ['shop', 'till']);
  await eventually('both have run', async () => Object.keys(await configMaps('preview')).length === 2);
  const page = await open(`${url}/#view=objects`, {expected: /status of 424/});
  const preview = region(page, 'Preview');
  await button(page, 'Preview preview/shop').click();
  await preview.getByText('No child would change.').waitFor();

  const again = button(region(page, 'Runs of widgets'), 'Preview preview/shop');
  world.flags.set('preview/shop', 503);
  await again.click();
  await preview.getByRole('status').getByText('would fail').waitFor();
  world.flags.set('preview/shop', {colour: 'green'});
  await again.click();
  await preview.getByRole('status').getByText('would succeed').waitFor();
  await preview.locator('.removed', {hasText: 'colour: blue'}).waitFor();
  await preview.locator('.added', {hasText: 'colour: green'}).waitFor();

  await button(page, 'Close').click();
  await page.getByRole('link', {name: 'Reconcile all…'}).click();
  await button(page, 'Preview them').click();
  await preview.getByText('2 would succeed, 1 would change').waitFor();
  assert.deepEqual(await configMaps('preview'), {shop: 'blue', till: 'blue'});
  await button(page, 'Reconcile them').click();
  await settled(page, 'succeeded');
  assert.deepEqual(await configMaps('preview'), {shop: 'green', till: 'blue'});
});

test('a blocked prune names the children, and deletes them only after a second yes', async () => {
  const controller = {...world.controller(['prune']), prune: {max: 1}};
  const metadata = {name: '${item}', labels: {colour: 'blue'}};
  controller.template.children = [{$forEach: 'sources.flags.names', apiVersion: 'v1', kind: 'ConfigMap', metadata}];
  world.flags.set('prune/shop', {names: ['a', 'b', 'c']});
  const {url} = await serve('prune', ['shop'], {controllers: [controller]});
  const names = async () => Object.keys(await configMaps('prune')).join();
  await eventually('it has run', async () => (await names()) === 'a,b,c');
  world.flags.set('prune/shop', {names: ['a']});
  await fetch(`${url}/v1/reconcile/widgets/prune/shop`, {method: 'POST'});

  const page = await open(url);
  await region(page, 'Failing objects').getByText('prune blocked').waitFor();
  await region(page, 'Failing objects').getByRole('link', {name: 'prune/shop'}).click();
  const blocked = region(page, 'Blocked prune of widgets');
  await blocked.getByText('ConfigMap prune/b, ConfigMap prune/c').waitFor();
  await button(page, 'Preview the deletion').click();
  await region(page, 'Preview').getByText('would be deleted ConfigMap prune/c').waitFor();
  await button(page, 'Delete them…').click();
  await button(page, 'Keep them').click();
  await button(page, 'Delete them').waitFor({state: 'detached'});
  assert.equal(await names(), 'a,b,c');

  await button(page, 'Delete them…').click();
  await button(page, 'Delete them').click();
  await settled(page, 'succeeded');
  await region(page, 'Receipt').getByText('deleted ConfigMap prune/b').waitFor();
  await blocked.waitFor({state: 'detached'});
  assert.equal(await names(), 'a');
});

test('a paused object is listed with its reason, and is neither failing nor well', async () => {
  const annotations = {'doorbell.dev/paused': 'restoring the database'};
  const {url} = await serve('held', [{name: 'shop', annotations}, 'till']);
  const page = await open(url);
  await heading(page, 'Nothing is failing; 1 paused').waitFor();
  await region(page, 'Waiting or unhealthy').getByRole('row', {name: /held\/shop .* paused .*restoring the database/}).waitFor();
  await button(page, 'Reconcile held/shop').click();
  await settled(page, 'failed');
  await button(page, 'Close').click();
  await world.patchWidget('held', 'shop', {metadata: {annotations: null}});
  await heading(page, 'All is well').waitFor();
});

test('a rollout shows how far it has come, what holds it up and who waits', async () => {
  const names = ['a', 'b', 'c', 'd'];
  const {url} = await serve('rollout', names, judgedByColour('rollout', {rollout: {maxUnavailable: 1}}));
  await eventually('all have run', async () => Object.keys(await configMaps('rollout')).length === names.length);
  const change = (colour) => {
    for (const name of names) world.flags.set(`rollout/${name}`, {colour});
    return fetch(`${url}/v1/reconcile/widgets`, {method: 'POST', body: '{"all": true}'});
  };
  await change('red');
  const page = await open(url);
  const unready = region(page, 'Waiting or unhealthy');
  await unready.getByText('0 of 4 updated and healthy · 1 degraded · 3 waiting').waitFor();
  await unready.getByText('Degraded objects hold it up').waitFor();
  await unready.getByRole('row', {name: /degraded .* it is red/}).waitFor();
  assert.equal(await unready.getByRole('row', {name: 'waits for its turn'}).count(), 3);

  // Mending that one gives its place to the next.
  const [stuck] = Object.entries(await configMaps('rollout')).find(([, colour]) => colour === 'red');
  world.flags.set(`rollout/${stuck}`, {colour: 'blue'});
  await fetch(`${url}/v1/reconcile/widgets/rollout/${stuck}`, {method: 'POST'});
  await unready.getByText('1 of 4 updated and healthy · 1 degraded · 2 waiting').waitFor();
  assert.equal(await unready.getByRole('progressbar').getAttribute('value'), '1');
  await change('blue');
  await heading(page, 'All is well').waitFor();
});
