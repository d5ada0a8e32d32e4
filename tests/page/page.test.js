// The status page and the API browser, in Chromium, against a real server and control plane.

import assert from 'node:assert/strict';
import http from 'node:http';
import {after, afterEach, before, test} from 'node:test';

import {launchBrowser, openPage} from './browser.js';
import {World, eventually, listen} from './world.js';

const MARKUP = '<img src=x onerror=alert(1)><b>bold</b>';
const world = new World();
/** Done last first when a test ends, so that a page is closed before its server stops. */
const cleanups = [];
let browser;

before(async () => {
  browser = await launchBrowser();
  await world.start();
  await world.installKind('test.example.com', 'Widget');
});

afterEach(async () => {
  const faults = [];
  while (cleanups.length) await cleanups.pop()(faults);
  assert.deepEqual(faults, []);
});

after(async () => {
  await browser?.close();
  await world.stop();
});

/** Serves a controller of the Widgets in a new namespace, until the test ends. */
async function serve(namespace, widgets, extra = {}) {
  await world.namespace(namespace, widgets);
  const config = {controllers: [world.controller([namespace])], ...extra};
  const server = await world.serve(config);
  cleanups.push(server.stop);
  await eventually('the server is ready', async () => (await fetch(`${server.url}/readyz`)).ok);
  return {...server, config};
}

/** The test fails if the page has a fault. */
async function open(url, options) {
  const {page, faults} = await openPage(browser, url, options);
  cleanups.push(async (found) => {
    found.push(...faults);
    await page.context().close();
  });
  return page;
}

const region = (page, name) => page.getByRole('region', {name, exact: true});
const heading = (page, name) => page.getByRole('heading', {name});
const button = (page, name) => page.getByRole('button', {name, exact: true});
const focused = (page) => page.evaluate(() => document.activeElement.ariaLabel ?? document.activeElement.textContent);

async function refreshes(page, count) {
  for (let seen = 0; seen < count; seen++) await page.waitForResponse('**/v1/controllers');
}

async function tabTo(page, name) {
  for (let presses = 0; (await focused(page)) !== name; presses++) {
    assert.ok(presses < 40, `Tab never reaches ${name}`);
    await page.keyboard.press('Tab');
  }
}

test('Reconcile shows its receipt as it goes, and the cluster has changed when it has succeeded', async () => {
  const {url} = await serve('press', ['shop']);
  const page = await open(url);
  await heading(page, 'All is well').waitFor();
  await page.getByRole('img', {name: 'In the last 15m: 1 succeeded, 0 failed'}).waitFor();

  let release;
  world.flags.set('press/shop', new Promise((resolve) => (release = resolve)));
  await page.getByRole('link', {name: 'Objects'}).click();
  await button(page, 'Reconcile press/shop').click();
  const receipt = region(page, 'Receipt');
  await receipt.getByRole('status').getByText('pending').waitFor();
  release({colour: 'green'});
  await receipt.getByRole('status').getByText('succeeded').waitFor();

  const child = await world.kubernetes('GET', '/api/v1/namespaces/press/configmaps/shop');
  assert.equal(child.metadata.labels.colour, 'green');
  const {items: [given]} = await (await fetch(`${url}/v1/receipts`)).json();
  await receipt.getByText(given.id).waitFor();
  await region(page, 'Runs of widgets').getByRole('row', {name: /succeeded trigger/}).waitFor();

  await page.reload();
  await receipt.getByRole('status').getByText('succeeded').waitFor();
  await button(page, 'Close').click();
  await page.getByRole('link', {name: 'Overview'}).click();
  await region(page, 'Recent receipts').getByRole('row', {name: /press\/shop widgets succeeded/}).waitFor();
});

test('markup in an error, an object and a link is shown as text', async () => {
  world.flags.set('markup/shop', {colour: MARKUP});
  const {url} = await serve('markup', [{name: 'shop', annotations: {note: MARKUP}}]);
  const page = await open(url, {expected: /status of 404/});
  const assertNoMarkup = async () => assert.equal(await page.locator('b, img:not(h1 img)').count(), 0);
  await heading(page, '1 object is failing').waitFor();
  await region(page, 'Failing objects').getByText(MARKUP).waitFor();
  await page.getByRole('img', {name: /0 succeeded, [1-9]\d* failed/}).waitFor();

  await button(page, 'Reconcile markup/shop').click();
  await region(page, 'Receipt').getByRole('status').getByText('failed').waitFor();
  for (const name of ['Receipt', 'Runs of widgets', 'Object']) await region(page, name).getByText(MARKUP).waitFor();
  await assertNoMarkup();

  await page.goto(`${url}/#${new URLSearchParams({queue: MARKUP})}`);
  await page.getByRole('dialog').getByText(`no controller is named "${MARKUP}"`).waitFor();
  await assertNoMarkup();
  await page.goto(`${url}/#cache=widgets.test.example.com&object=../queue`);
  await region(page, 'Runs of widgets').getByText('Cannot be read').waitFor();
});

test('the policy stops markup and inline script, and these tests would notice either', async () => {
  const {url} = await serve('policy', []);
  const {page, faults} = await openPage(browser, url);
  cleanups.push(() => page.context().close());
  await assert.rejects(page.evaluate((markup) => (document.body.innerHTML = markup), MARKUP), /TrustedHTML/);
  await assert.rejects(page.addScriptTag({content: 'document.title = "ran"'}));
  assert.notEqual(await page.title(), 'ran');
  await eventually('the violation is noticed', () => faults.some((fault) => fault.startsWith('violated')));
});

test('a failing object can be mended with the keyboard alone', async () => {
  world.flags.set('keys/shop', 503);
  const {url} = await serve('keys', ['shop']);
  const page = await open(url);
  await button(page, 'Reconcile keys/shop').waitFor();
  await tabTo(page, 'Reconcile keys/shop');
  await page.keyboard.press('Enter');
  await region(page, 'Receipt').getByText('503').waitFor();
  await page.keyboard.press('Escape');
  await page.getByRole('dialog').waitFor({state: 'hidden'});
  assert.equal(await focused(page), 'Reconcile keys/shop');

  await page.keyboard.press('Space');
  await region(page, 'Receipt').getByText('503').waitFor();
  await tabTo(page, 'Reconcile keys/shop');
  world.flags.delete('keys/shop');
  await page.keyboard.press('Enter');
  await region(page, 'Receipt').getByRole('status').getByText('succeeded').waitFor();
  await region(page, 'Failing objects').waitFor({state: 'detached'});
  await page.keyboard.press('Escape');
  await heading(page, 'All is well').waitFor();
  await page.getByRole('dialog').waitFor({state: 'hidden'});
  await page.keyboard.press('Tab');
  assert.equal(await focused(page), 'widgets');
});

test('the browser pages and selects, and a refresh keeps focus, scroll and what was typed', async () => {
  const widgets = Array.from({length: 60}, (_, n) => ({name: `w${n + 10}`, labels: {tier: n < 3 ? 'web' : 'db'}}));
  const {url} = await serve('browse', widgets);
  const page = await open(`${url}/#view=objects`, {expected: /status of 400/});
  const selector = page.getByLabel('Label selector');
  await page.getByText('1–50 of 60').waitFor();
  await selector.fill('tier=w');
  await button(page, 'Reconcile browse/w35').focus();
  await page.evaluate(() => getSelection().selectAllChildren(document.activeElement.closest('tr').querySelector('a')));
  const top = async () => (await button(page, 'Reconcile browse/w35').boundingBox()).y;
  const before = await top();
  assert.ok(await page.evaluate(() => scrollY > 0));

  await world.widget('browse', 'a-first');
  await page.getByRole('link', {name: 'browse/a-first'}).waitFor();
  assert.equal(await focused(page), 'Reconcile browse/w35');
  assert.ok(Math.abs((await top()) - before) < 2, 'the row has moved');
  assert.equal(await page.evaluate(() => String(getSelection())), 'browse/w35');
  assert.equal(await selector.inputValue(), 'tier=w');

  await button(page, 'Next').click();
  await page.getByText('51–61 of 61').waitFor();
  await page.getByRole('link', {name: 'browse/w69'}).waitFor();
  await selector.fill('tier in (');
  await selector.press('Enter');
  await page.getByText(/Cannot be read: labelSelector/).waitFor();
  await selector.fill('tier=web');
  await selector.press('Enter');
  await page.getByText('1–3 of 3').waitFor();

  await page.getByRole('link', {name: 'Reconcile matching…'}).click();
  await button(page, 'Reconcile them').waitFor();
  assert.deepEqual(await (await fetch(`${url}/v1/receipts`)).json(), {items: []});
  await button(page, 'Reconcile them').click();
  await region(page, 'Receipt').getByText('3 succeeded', {exact: true}).waitFor();
});

test('a token is asked for, refused in plain words, and kept out of URLs', async () => {
  const tokens = [{name: 'ops', file: world.file('the-token-of-the-operators'), allow: ['read', 'trigger']}];
  const {url} = await serve('token', ['shop'], {auth: {tokens}});
  const page = await open(url, {expected: /status of 401/});
  const urls = [];
  page.on('request', (request) => urls.push(request.url(), page.url()));
  const enter = async (token) => {
    await page.keyboard.press('ControlOrMeta+A');
    await page.keyboard.insertText(token);
    await page.keyboard.press('Enter');
  };
  await heading(page, 'This server needs a token').waitFor();
  await enter('“quoted”');
  await page.getByText('only printable ASCII').waitFor();
  await enter('not-the-token');
  await heading(page, 'The token was refused').waitFor();
  await enter(' Bearer the-token-of-the-operators ');
  await heading(page, 'All that this token sees is well').waitFor();

  await page.getByRole('link', {name: 'API'}).click();
  await page.getByText('List the controllers').click();
  await page.locator('#listControllers').getByRole('button', {name: 'Send GET'}).click();
  await page.getByRole('status').getByText('200 OK').waitFor();
  assert.doesNotMatch(await page.content(), /the-token-of/);

  await page.getByRole('link', {name: 'Objects'}).click();
  await button(page, 'Reconcile token/shop').click();
  await region(page, 'Receipt').getByRole('status').getByText('succeeded').waitFor();
  await button(page, 'Close').click();
  await button(page, 'Token ✓').click();
  await button(page, 'Forget token').click();
  await heading(page, 'This server needs a token').waitFor();
  assert.doesNotMatch(await page.content(), /shop/);
  assert.equal(await page.evaluate(() => sessionStorage.length + localStorage.length + document.cookie.length), 0);
  assert.doesNotMatch(urls.join(' '), /the-token/);
});

test('a token for one namespace sees that one, and is told what it may not do', async () => {
  await world.namespace('theirs', ['secret-plan']);
  for (const key of ['ours/shop', 'theirs/secret-plan']) world.flags.set(key, 500);
  const tokens = [{name: 'team', file: world.file('the-token-of-one-team'), allow: ['read'], namespaces: ['ours']}];
  const {url} = await serve('ours', ['shop'], {auth: {tokens}, controllers: [world.controller(['ours', 'theirs'])]});
  const page = await open(url, {expected: /status of 40[13]/});
  await page.getByLabel('Bearer token').fill('the-token-of-one-team');
  await button(page, 'Use token').click();
  await region(page, 'Failing objects').getByText(/Not allowed: .* enter one at the top/).waitFor();
  await region(page, 'Caches').getByText('watching').first().waitFor();

  await page.getByLabel('Namespace').fill('ours');
  await page.keyboard.press('Enter');
  await button(page, 'Reconcile ours/shop').click();
  await page.getByRole('alert').getByText(/token:team may not/).waitFor();
  assert.doesNotMatch(await page.content(), /secret-plan/);
});

test('a token that may not read is told so, and is not told that all is well', async () => {
  const tokens = [{name: 'ci', file: world.file('the-token-of-a-pipeline'), allow: ['trigger']}];
  const {url} = await serve('blind', ['shop'], {auth: {tokens}});
  const page = await open(url, {expected: /status of 40[13]/});
  await page.getByLabel('Bearer token').fill('the-token-of-a-pipeline');
  await button(page, 'Use token').click();
  await heading(page, 'The status is not known').waitFor();
  for (const name of ['Controllers', 'Caches']) await region(page, name).getByText('token:ci may not').waitFor();
});

test('a lost connection is plain, keeps the last data, and heals by itself', async () => {
  const {url, stop, config} = await serve('outage', ['shop']);
  const page = await open(url, {expected: /net::ERR_|status of 503/});
  await heading(page, 'All is well').waitFor();
  await stop();
  const alarm = page.getByRole('alert').getByText('No connection to Doorbell');
  await alarm.waitFor();
  assert.equal(await page.title(), 'No connection · Doorbell');
  await region(page, 'Controllers').getByRole('link', {name: 'widgets'}).waitFor();
  assert.equal(await heading(page, 'All is well').count(), 0);

  cleanups.unshift((await world.serve(config, new URL(url).host)).stop);
  await alarm.waitFor({state: 'detached'});
  await heading(page, 'All is well').waitFor();
});

test('a cache that cannot be filled comes first, with its cause, until it heals', async () => {
  const server = await world.serve({caches: [{name: 'gadgets', apiVersion: 'late.example.com/v1', kind: 'Gadget'}]});
  cleanups.push(server.stop);
  const page = await open(server.url);
  await region(page, 'Health').getByRole('listitem').getByText(/late\.example\.com/).waitFor();
  await region(page, 'Health').getByText('Cache gadgets is not current').waitFor();
  await world.installKind('late.example.com', 'Gadget');
  await heading(page, 'All is well').waitFor();
  await page.getByRole('link', {name: 'gadgets'}).click();
  await page.getByText('This cache is empty.').waitFor();
});

test('a standby shows the leader’s failures, not its own zeros, and triggers through it', async () => {
  world.flags.set('standby/shop', 503);
  const leaderElection = {lease: 'doorbell', namespace: 'standby', peerKeyFile: world.file('k'.repeat(64))};
  const leader = await serve('standby', ['shop'], {leaderElection});
  const {holder} = await eventually('the first replica leads', async () => {
    const standing = await (await fetch(`${leader.url}/v1/leader`)).json();
    return standing.isLeader && standing;
  });
  const standby = await world.serve(leader.config);
  cleanups.push(standby.stop);
  const page = await open(standby.url);
  await heading(page, '1 object is failing').waitFor();
  await region(page, 'Health').getByText(`standby; ${holder} leads`).waitFor();
  assert.equal(await page.getByRole('columnheader', {name: 'Failing'}).count(), 0);

  await button(page, 'Reconcile standby/shop').click();
  await region(page, 'Receipt').getByText('503').waitFor();
  world.flags.delete('standby/shop');
  await region(page, 'Runs of widgets').getByRole('button').click();
  await region(page, 'Receipt').getByRole('status').getByText('succeeded').waitFor();
  await button(page, 'Close').click();
  await heading(page, 'All that this standby sees is well').waitFor();
});

test('ages follow the server’s clock, not the viewer’s', async () => {
  const {url} = await serve('clock', ['shop']);
  const page = await open(url);
  await page.clock.setSystemTime(Date.now() + 3 * 3600_000);
  await refreshes(page, 3);
  assert.doesNotMatch(await region(page, 'Caches').innerText(), /\dh ago/);
  await heading(page, 'All is well').waitFor();
});

test('Pause holds the page still, and Resume catches up', async () => {
  const {url} = await serve('pause', ['shop']);
  const page = await open(`${url}/#view=objects`);
  await page.getByText('1–1 of 1').waitFor();
  await button(page, 'Pause').click();
  await button(page, 'Resume').waitFor();
  const running = await open(`${url}/#view=objects`);
  await refreshes(running, 1);
  await world.widget('pause', 'till');
  await running.getByText('1–2 of 2').waitFor();
  await refreshes(running, 2);
  assert.equal(await page.getByRole('link', {name: 'pause/till'}).count(), 0);
  await button(page, 'Resume').click();
  await page.getByRole('link', {name: 'pause/till'}).waitFor();
});

test('a webhook delivery leads to its receipt, and a refused one says why', async () => {
  const secretFile = world.file('the-secret-of-the-sender');
  const receivers = [{name: 'pushes', sender: 'bearer', secretFile, controller: 'widgets', match: 'true'}];
  const {url} = await serve('hooks', ['shop'], {receivers});
  const page = await open(url);
  const deliveries = region(page, 'Webhook deliveries');
  await deliveries.getByText('None yet for pushes.').waitFor();
  for (const secret of ['a-guess', 'the-secret-of-the-sender']) {
    const headers = {authorization: `Bearer ${secret}`, 'content-type': 'application/json'};
    await fetch(`${url}/webhooks/pushes`, {method: 'POST', headers, body: '{}'});
  }
  const {items} = await (await fetch(`${url}/v1/receivers/pushes/deliveries`)).json();
  await deliveries.getByRole('row', {name: 'refused'}).getByText(items[1].reason).waitFor();
  await deliveries.getByRole('link', {name: 'pushes'}).click();
  await region(page, 'Receipt').getByRole('row', {name: /hooks\/shop succeeded/}).waitFor();
});

test('the API browser lists every operation and sends one, behind a prefix', async () => {
  const server = await serve('docs', ['shop']);
  const proxy = await listen((request, response) => {
    const [, path] = /^\/ops\/bell(\/.*)/.exec(request.url) ?? [];
    if (!path) return response.writeHead(404).end();
    const {method, headers} = request;
    const onward = http.request(server.url + path, {method, headers}, (answer) =>
      answer.pipe(response.writeHead(answer.statusCode, answer.headers)));
    request.pipe(onward.on('error', () => response.destroy()));
  });
  cleanups.push(proxy.stop);
  const page = await open(`${proxy.url}/ops/bell/`);
  await heading(page, 'All is well').waitFor();
  await page.getByRole('link', {name: 'API'}).click();
  await heading(page, 'Doorbell API').waitFor();
  const {paths} = await (await fetch(`${server.url}/openapi.json`)).json();
  const ids = Object.values(paths).flatMap(Object.values).map(({operationId}) => operationId);
  assert.deepEqual((await page.locator('.operation').evaluateAll((all) => all.map(({id}) => id))).sort(), ids.sort());

  await page.getByLabel('Filter operations').fill('nothing-matched');
  assert.deepEqual(await page.locator('.operation:visible').evaluateAll((all) => all.map(({id}) => id)), ['reconcileMany']);
  const operation = page.locator('#reconcileMany');
  await operation.getByText('Trigger many objects').click();
  await operation.getByText('Receipt', {exact: true}).first().click();
  await operation.getByText('acceptedAt', {exact: true}).waitFor();
  await operation.locator('[name="path controller"]').fill('widgets');
  await operation.locator('[name="query wait"]').fill('100s');
  await operation.getByLabel('Body').fill('{"all": true}');
  await operation.getByText(`curl -X POST '${proxy.url}/ops/bell/v1/reconcile/widgets?wait=100s'`).waitFor();
  await operation.getByRole('button', {name: 'Send POST'}).click();
  await operation.getByRole('status').getByText('200 OK').waitFor();
  await operation.getByText('"state": "succeeded"').waitFor();
});

test('nothing overflows a phone or half a screen, and the dark scheme is dark', async () => {
  const name = 'long-'.repeat(12).slice(0, -1);
  world.flags.set(`narrow/${name}`, {colour: 'x'.repeat(300)});
  const {url} = await serve('narrow', [name]);
  const page = await open(url, {viewport: {width: 360, height: 740}, colorScheme: 'dark'});
  const overflowing = () => page.locator('html, dialog, .scroller').evaluateAll((all) =>
    all.filter((box) => box.scrollWidth > box.clientWidth).map((box) => box.textContent.slice(0, 80)));
  await button(page, `Reconcile narrow/${name}`).click();
  await region(page, 'Receipt').getByRole('status').getByText('failed').waitFor();
  for (const width of [1280, 960, 360]) {
    await page.setViewportSize({width, height: 740});
    assert.deepEqual(await overflowing(), [], `at ${width}px`);
  }
  await page.goto(`${url}/docs#reconcile`);
  await page.locator('#reconcile').getByRole('button', {name: 'Send POST'}).waitFor();
  assert.deepEqual(await overflowing(), []);
  const background = await page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  assert.ok(background.match(/\d+/g).every((channel) => channel < 64), background);
});
