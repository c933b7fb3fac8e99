// A server with a store of its own, and Chromium pointed at it.

import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { delimiter, join, resolve } from 'node:path';
import { createInterface } from 'node:readline';
import { text } from 'node:stream/consumers';
import { chromium } from 'playwright-core';

const TOKEN = 'a-token-for-the-browser-tests';
const PATIENCE_MS = 60_000;

export function launchChromium(options = {}) {
  const executablePath = process.env.PATH.split(delimiter).map((folder) => join(folder, 'chromium')).find(existsSync);
  assert.ok(executablePath, 'chromium must be on the PATH');
  const args = ['--disable-background-networking', '--disable-component-update', '--disable-sync'];
  return chromium.launch({ executablePath, args, ...options });
}

export class Site {
  #children = new Set();

  constructor() {
    assert.ok(process.env.ORCHESTRA_BIN, 'ORCHESTRA_BIN must name the binary');
    this.root = mkdtempSync(join(tmpdir(), 'orchestra-browser-'));
    this.project = join(this.root, 'project');
    mkdirSync(this.project);
    this.env = { PATH: process.env.PATH, HOME: this.root, ORCHESTRA_HOME: join(this.root, 'home'), ORCHESTRA_TOKEN: TOKEN };
  }

  spawn(program, args) {
    const child = spawn(program, args, { cwd: this.project, env: this.env, stdio: ['ignore', 'pipe', 'pipe'] });
    child.stderrText = text(child.stderr);
    child.ended = once(child, 'exit').then(() => this.#children.delete(child));
    this.#children.add(child);
    return child;
  }

  /** Starts a command, and does not wait for it. */
  start(...args) {
    return this.spawn(resolve(process.env.ORCHESTRA_BIN), [...args, '--json']);
  }

  /** Runs a command until its run stops, and returns the run's id. */
  async orchestra(...args) {
    const child = this.start(...args);
    const { run } = JSON.parse((await text(child.stdout)) || '{}');
    await child.ended;
    assert.ok(run, await child.stderrText);
    return run;
  }

  write(files) {
    for (const [name, content] of Object.entries(files)) {
      writeFileSync(join(this.project, name), typeof content === 'string' ? content : JSON.stringify(content));
    }
  }

  async commit() {
    const commit = 'git init -q && git add . && git -c user.name=Ada -c user.email=ada@example.com commit -qm Start';
    await this.spawn('bash', ['-c', commit]).ended;
  }

  async serve(port = 0) {
    this.server = this.start('serve', '--port', String(port));
    for await (const line of createInterface({ input: this.server.stdout })) {
      this.url = new URL(JSON.parse(line).url).origin;
      return;
    }
    assert.fail(await this.server.stderrText);
  }

  /** Opens a fresh browser context. `errors` collects its logged errors, and any request to another host. */
  async visitor(browser, options = {}) {
    const context = await browser.newContext({ viewport: { width: 1280, height: 900 }, ...options });
    context.setDefaultTimeout(PATIENCE_MS);
    if (process.env.ORCHESTRA_WEB) await serveFromDisk(context, process.env.ORCHESTRA_WEB);
    const page = await context.newPage();
    const errors = [];
    page.on('console', (message) => message.type() === 'error' && errors.push(`${message.text()} ${message.location().url}`));
    page.on('pageerror', (error) => errors.push(error.stack));
    page.on('request', (request) => request.url().startsWith(this.url) || errors.push(`A request to ${request.url()}`));
    return { page, errors, token: TOKEN, open: (hash = '') => page.goto(`${this.url}/?token=${TOKEN}${hash}`) };
  }

  async close() {
    await Promise.all([...this.#children].map((child) => child.kill() && child.ended));
    rmSync(this.root, { recursive: true, force: true, maxRetries: 5 });
  }
}

/** Serves the page from the folder in ORCHESTRA_WEB, if set, so that an edit needs no rebuild. The server's CSP still applies. */
function serveFromDisk(context, folder) {
  const types = { html: 'text/html', js: 'text/javascript', css: 'text/css', svg: 'image/svg+xml' };
  return context.route(({ pathname }) => pathname === '/' || pathname.startsWith('/web/'), async (route) => {
    const response = await route.fetch();
    if (response.status() === 401) return route.fulfill({ response });
    const name = new URL(route.request().url()).pathname.slice('/web/'.length) || 'index.html';
    const body = readFileSync(join(folder, name));
    const headers = { ...response.headers(), 'content-type': types[name.split('.').at(-1)], 'content-length': String(body.length) };
    return route.fulfill({ status: 200, headers, body });
  });
}
