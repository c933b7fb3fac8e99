// The web page in a real browser, against the real server. A step that must keep running waits for a file.

import assert from 'node:assert/strict';
import { join } from 'node:path';
import { after, before, test } from 'node:test';
import { Site, launchChromium } from './harness.js';

let browser;
before(async () => (browser = await launchChromium()));
after(() => browser.close());

/** Each scenario has its own store and server, and fails if the browser logs an error that it does not expect. */
function scenario(name, body, { expected, ...options } = {}) {
  test(name, async (t) => {
    const site = new Site();
    t.after(async () => {
      await Promise.all(browser.contexts().map((context) => context.close()));
      await site.close();
    });
    await site.serve();
    const visitor = await site.visitor(browser, options);
    await body({ site, ...visitor });
    assert.deepEqual(visitor.errors.filter((error) => !expected?.test(error)), []);
  });
}

const pipeline = (name, body) => `digraph ${name} { start [shape=Mdiamond]; exit [shape=Msquare]; ${body} }`;
const awaiting = (site, file) => `until test -e ${join(site.root, file)}; do sleep 0.05; done`;
const release = (site, file) => site.write({ [`../${file}`]: '' });

const button = (within, name) => within.getByRole('button', { name, exact: true });
const link = (within, name) => within.getByRole('link', { name }).first();
const tab = (page, name) => link(page.getByRole('navigation', { name: 'Views of the run' }), name);
const panel = (page) => page.getByRole('complementary');
const dialog = (page) => page.getByRole('dialog');
const node = (page, name, state = 'node') => page.locator(`.node.${state}[data-node="${name}"]`);
const sees = (within, text) => within.getByText(text).filter({ visible: true }).first().waitFor();
const reaches = (page, status) => sees(page.locator('#run-status'), status);
const hasFocus = (locator) => locator.evaluate((element) => element === document.activeElement);

const GATE = `review [shape=hexagon, question="Ship it?"]
  held [shape=Msquare, report="Held: {{ human.gate.text }}"]
  review -> exit [label="[S] Ship"]; review -> held [label="[H] Hold"]`;

/** An agent writes a poem in two turns, and a gate asks about it. */
async function writePoem(site, pause = 'true') {
  const turns = [
    { reply: 'A first line.', calls: [{ tool: 'write-file', path: 'poem.txt', content: 'Roses are red\n' }] },
    { calls: [{ tool: 'shell', command: 'echo Violets are blue >> poem.txt' }] },
  ];
  site.write({
    'poem.dot': pipeline('poem', `workspace=worktree; prepare [shape=parallelogram, tool_command="${pause}"]
      write [prompt="Write a poem."]; ${GATE}; start -> prepare -> write -> review`),
    'script.yaml': { nodes: { write: [{ turns, reply: 'The poem is written.' }] } },
  });
  await site.commit();
  return ['run', 'poem.dot', '--script', 'script.yaml'];
}

async function tabTo(page, locator) {
  await locator.waitFor();
  for (let presses = 0; !(await hasFocus(locator)); presses++) {
    assert.ok(presses < 60, `Tab never reaches ${locator}`);
    await page.keyboard.press('Tab');
  }
}

scenario('watches a run advance, opens a turn, answers a gate and forks', async ({ site, page, open }) => {
  await open();
  await sees(page, 'No runs yet');
  assert.ok(!page.url().includes('token'));
  site.start(...(await writePoem(site, awaiting(site, 'go'))));
  await link(page, /poem/).click();
  await node(page, 'prepare', 'running').waitFor();
  await node(page, 'write', 'unvisited').waitFor();
  release(site, 'go');
  await node(page, 'review', 'waiting').waitFor();

  await node(page, 'write', 'passed').click();
  await sees(panel(page), 'The poem is written.');
  await sees(panel(page).locator('.line.added'), 'Violets are blue');
  await link(panel(page), 'Turn 1').click();
  await sees(panel(page).locator('.file .line.added'), 'Roses are red');
  await sees(panel(page), 'Write a poem.');
  const turnLink = page.url();

  await page.getByLabel('Remark (optional)').fill('Too short.');
  await button(page, 'Hold').click();
  await reaches(page, 'Succeeded');
  await sees(page, 'Held: Too short.');

  await page.reload();
  assert.equal(page.url(), turnLink);
  await button(page, 'Fork from this turn').click();
  await page.getByLabel('Message to the agent').fill('Make it rhyme.');
  await button(dialog(page), 'Fork').click();
  await sees(page, 'Forked from');
  await reaches(page, 'Needs an answer');
  await node(page, 'write').click();
  await sees(panel(page), 'Make it rhyme.');

  await link(page, 'Runs').click();
  await link(page.getByRole('region', { name: 'Waiting for an answer' }), /poem/).waitFor();
  await page.getByLabel('Status').selectOption('succeeded');
  await page.getByRole('region', { name: 'Waiting for an answer' }).waitFor({ state: 'detached' });
  await page.getByLabel('Search runs').fill('no such pipeline');
  await sees(page, 'No run matches');
});

scenario('markup in a reply, a label, a question and a file name stays text', async ({ site, page, open }) => {
  const script = '<script>window.ran = 1</script>';
  const image = '<img src=x onerror=window.ran=1>';
  site.write({
    'markup.dot': pipeline('markup', `workspace=worktree; goal="${image}"; write [label="${image}", prompt="${script}"]
      ask [shape=hexagon, question="${script}?"]; start -> write -> ask
      ask -> exit [label="[A] ${image}"]; ask -> write [label="[B] ${script}"]`),
    'script.yaml': { nodes: { write: [{ calls: [{ tool: 'write-file', path: `${image}.txt`, content: script }], reply: script + image }] } },
  });
  await site.commit();
  const run = await site.orchestra('run', 'markup.dot', '--script', 'script.yaml');
  const isInert = async () => {
    assert.equal(await page.locator('main script, main img').count(), 0);
    assert.equal(await page.evaluate(() => window.ran), undefined);
  };

  await open(`#/runs/${run}`);
  await page.getByRole('heading', { name: `${script}?` }).waitFor();
  await button(page, image).waitFor();
  assert.match(await node(page, 'write').textContent(), /<img/);
  await node(page, 'write').click();
  await sees(panel(page), script + image);
  await sees(panel(page).locator('.file'), `${image}.txt`);
  await isInert();
  for (const [name, text] of [['Changes', script], ['Log', `${image}.txt`]]) {
    await tab(page, name).click();
    await sees(page.locator('.stage'), text);
    await isInert();
  }
});

scenario('steers, cancels and resumes a run of the command line', async ({ site, page, open }) => {
  site.write({
    'slow.dot': pipeline('slow', `hold [shape=parallelogram, tool_command="${awaiting(site, 'go')}"]
      write [prompt="Write."]; start -> hold -> write -> exit`),
    'script.yaml': { nodes: { write: [{ calls: [{ tool: 'write-file', path: 'a.txt', content: 'Tabbed' }], reply: 'Done.' }] } },
  });
  site.start('run', 'slow.dot', '--script', 'script.yaml');
  await open();
  await link(page, /slow/).click();
  await node(page, 'hold', 'running').waitFor();
  await button(page, 'Steer').click();
  await dialog(page).getByLabel('Message').fill('Use tabs.');
  await button(dialog(page), 'Send').click();
  await button(page, 'Cancel').click();
  await button(dialog(page), 'Cancel run').click();
  await reaches(page, 'Cancelled');

  release(site, 'go');
  await button(page, 'Resume').click();
  await page.getByLabel('From node').fill('nowhere');
  await button(dialog(page), 'Resume').click();
  await sees(dialog(page).getByRole('alert'), 'nowhere');
  await page.getByLabel('From node').clear();
  await button(dialog(page), 'Resume').click();
  await reaches(page, 'Succeeded');
  await node(page, 'write', 'passed').click();
  await sees(panel(page), 'Use tabs.');
  // There is no worktree, so the diff comes from the tool call.
  await tab(page, 'Changes').click();
  await sees(page.locator('.line.added'), 'Tabbed');
}, { expected: /status of 400.*\/resume$/ });

scenario('notices a process that dies, a resume elsewhere and a server that goes away', async ({ site, page, open }) => {
  site.write({ 'slow.dot': pipeline('slow', `hold [shape=parallelogram, tool_command="${awaiting(site, 'go')}"]; ${GATE}; start -> hold -> review`) });
  const runner = site.start('run', 'slow.dot');
  await open();
  await link(page, /slow/).click();
  await node(page, 'hold', 'running').waitFor();
  runner.kill('SIGKILL');
  await reaches(page, 'Interrupted');
  release(site, 'go');
  await site.orchestra('resume', 'last');
  await reaches(page, 'Needs an answer');

  site.server.kill();
  await site.server.ended;
  await sees(page, 'Connection lost');
  await site.orchestra('answer', 'last', 'Ship');
  await site.serve(new URL(site.url).port);
  await reaches(page, 'Succeeded');
  await page.getByText('Connection lost').waitFor({ state: 'detached' });
}, { expected: /net::ERR_|status of 503/ });

scenario('an update keeps what is being typed, the focus and open panels', async ({ site, page, open }) => {
  site.write({
    'both.dot': pipeline('both', `fan [shape=component]; join [shape=tripleoctagon]
      chat [prompt="Propose a plan.", agent.mode=interactive]; work [shape=parallelogram, tool_command="${awaiting(site, 'go')}"]
      start -> fan; fan -> chat -> join; fan -> work -> join; join -> exit`),
    'script.yaml': { nodes: { chat: { turns: [{ reply: 'Rewrite it all.' }, { reply: 'Fix the one bug.' }] } } },
  });
  site.start('run', 'both.dot', '--script', 'script.yaml');
  await open();
  await link(page, /both/).click();
  await node(page, 'chat', 'waiting').click();
  const prompt = panel(page).locator('details[data-key="Prompt"]');
  await prompt.locator('summary').click();
  const message = page.getByLabel('Your message');
  await message.fill('Something');
  release(site, 'go');
  await node(page, 'work', 'passed').waitFor();
  await page.keyboard.type(' smaller.');
  assert.equal(await message.inputValue(), 'Something smaller.');

  await page.keyboard.press('Control+Enter');
  await sees(page.getByRole('form'), 'Fix the one bug.');
  await link(panel(page), 'Turn 2').waitFor();
  assert.ok(await prompt.evaluate((it) => it.open));
  await button(page, 'Approve').click();
  await reaches(page, 'Succeeded');

  await tab(page, 'Timeline').click();
  const step = page.getByRole('option', { name: /^Success work/ });
  await step.waitFor();
  await page.getByRole('option', { name: /^work of fan/ }).click();
  await step.waitFor({ state: 'detached' });
});

scenario('goes into a child pipeline, and between the visits of a node', async ({ site, page, open }) => {
  site.write({
    'outer.dot': pipeline('outer', 'sub [shape=house, pipeline="inner.dot"]; start -> sub -> exit'),
    'inner.dot': pipeline('inner', `try [shape=parallelogram, tool_command=attempt, max_visits=3]; start -> try
      try -> exit [condition="outcome=success"]; try -> try [condition="outcome=fail"]`),
    'script.yaml': { nodes: { try: [{ exit: 1, output: 'Not yet' }, { exit: 0, output: 'At last' }] } },
  });
  await open(`#/runs/${await site.orchestra('run', 'outer.dot', '--script', 'script.yaml')}`);
  await node(page, 'sub').click();
  await link(page, 'Open the pipeline of sub').click();
  await node(page, 'sub/try').click();
  await sees(panel(page), 'At last');
  await button(page, 'Earlier step of this node').click();
  await sees(panel(page), 'Not yet');
});

scenario('opens a step and answers a gate by keyboard alone', async ({ site, page, open }) => {
  await site.orchestra(...(await writePoem(site)));
  await open();
  await tabTo(page, link(page, 'Skip to content'));
  await page.keyboard.press('Enter');
  await tabTo(page, link(page, /poem/));
  await page.keyboard.press('Enter');
  await tabTo(page, node(page, 'write'));
  await page.keyboard.press('Enter');
  await sees(panel(page), 'The poem is written.');
  await page.keyboard.press('Escape');
  await panel(page).waitFor({ state: 'hidden' });
  assert.ok(await hasFocus(node(page, 'write')));

  await tabTo(page, page.getByLabel('Remark (optional)'));
  await page.keyboard.type('No mouse.');
  await tabTo(page, button(page, 'Hold'));
  await page.keyboard.press('Enter');
  await sees(page, 'Held: No mouse.');
});

scenario('a shared link leads through sign-in to its step', async ({ site, page, token }) => {
  const run = await site.orchestra(...(await writePoem(site)));
  await page.goto(`${site.url}/#/runs/${run}/timeline?node=write`);
  const signIn = async () => {
    await page.locator('[name=token]').fill(token);
    await page.keyboard.press('Enter');
    await sees(panel(page), 'The poem is written.');
    assert.match(page.url(), new RegExp(`^${site.url}/#/runs/${run}/timeline\\?step=\\d+$`));
  };
  await signIn();

  await page.evaluate(() => localStorage.setItem('orchestra.token', 'stale'));
  await page.reload();
  await sees(page, 'did not accept the token');
  await signIn();
}, { expected: /status of 401/ });

scenario('no view is wider than a phone', async ({ site, page, open }) => {
  const run = await site.orchestra(...(await writePoem(site)));
  const fits = async (selector) => {
    await page.locator(selector).first().waitFor();
    const tooWide = await page.locator('html, main, .panel, .sheet, .virtual, dialog')
      .evaluateAll((all) => all.filter((it) => it.scrollWidth > it.clientWidth).map((it) => it.className || it.tagName));
    assert.deepEqual(tooWide, [], selector);
  };
  await open();
  await fits('a.run-row');
  const views = { '': '.node', '/timeline': '.lane.row', '/log': '.entry.row', '/changes': '.line', '/costs': '.costs', '?node=write': '.turn' };
  for (const [view, selector] of Object.entries(views)) {
    await page.goto(`${site.url}/#/runs/${run}${view}`);
    await fits(selector);
  }
  await button(page, 'Fork from this step').click();
  await fits('dialog');
}, { viewport: { width: 390, height: 800 }, hasTouch: true });

scenario('follows the dark theme of the system until it is switched', async ({ page, open }) => {
  const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  await open();
  const dark = await background();
  await button(page, 'Switch to the light theme').click();
  await page.reload();
  await button(page, 'Switch to the dark theme').waitFor();
  assert.notEqual(await background(), dark);
}, { colorScheme: 'dark' });

scenario('a run of 10,000 turns keeps the page small', async ({ site, page, open }) => {
  const turns = Array.from({ length: 1000 }, (_, at) => ({ calls: [{ tool: 'list-files', pattern: `${at}.txt` }] }));
  site.write({
    'long.dot': pipeline('long', `agent [prompt="Look.", max_turns=2000]; again [shape=parallelogram, tool_command=again, max_visits=3000]
      start -> agent -> again; again -> again [condition="outcome=fail"]; again -> exit [condition="outcome=success"]`),
    'script.yaml': { nodes: { agent: [{ turns, reply: 'Seen.' }], again: [...Array(2399).fill({ exit: 1 }), { exit: 0 }] } },
  });
  const run = await site.orchestra('run', 'long.dot', '--script', 'script.yaml', '--max-visits', '5000');
  const isSmall = async () => assert.ok((await page.locator('*').count()) < 1500);

  await open(`#/runs/${run}/log`);
  await page.getByRole('listbox').press('End');
  const last = page.getByRole('option', { name: /run succeeded/ });
  assert.ok(Number(await last.getAttribute('aria-posinset')) > 10_000);
  await isSmall();

  await tab(page, 'Timeline').click();
  await page.getByRole('option', { name: /agent/ }).click();
  await button(page, 'Last turns').click();
  await link(panel(page), 'Turn 1001').waitFor();
  await button(page, 'Earlier turns').click();
  await link(panel(page), 'Turn 976').waitFor();
  await isSmall();
  await page.getByRole('listbox').press('End');
  await page.getByRole('option', { name: /visit 2400/ }).click();
  await sees(panel(page), '2,400 of 2,400');
  await isSmall();
});
