// Shows the page that the URL names.

/** @import {View} from './lib/types.js' */
import { server, takeTokenFromUrl } from './lib/api.js';
import { byId, patch } from './lib/dom.js';
import { currentRoute } from './lib/route.js';
import { setUpTheme } from './lib/theme.js';
import { runList } from './views/run-list.js';
import { runPage } from './views/run.js';
import { signIn } from './views/sign-in.js';

const main = byId('main');
const hasToken = takeTokenFromUrl();
let isRefused = false;
/** @type {{key: string, view: View, lifetime: AbortController} | undefined} */
let page;

function show() {
  const route = currentRoute();
  const isSignedIn = hasToken && !isRefused;
  const key = isSignedIn ? `runs/${route.run ?? ''}` : 'sign-in';
  if (page?.key !== key) {
    const isFirst = !page;
    page?.lifetime.abort();
    const lifetime = new AbortController();
    patch(byId('crumbs'));
    const view = !isSignedIn ? signIn(isRefused) : route.run ? runPage(route.run, lifetime.signal) : runList(lifetime.signal);
    page = { key, view, lifetime };
    main.replaceChildren(view.element);
    main.scrollTop = 0;
    if (!isFirst) main.focus({ preventScroll: true });
  }
  page.view.update(route);
}

server.addEventListener('lost', () => patch(byId('connection'), 'Connection lost. Retrying…'));
server.addEventListener('reached', () => patch(byId('connection')));
server.addEventListener('refused', () => {
  isRefused = true;
  show();
});
// Following the link would replace the route in the URL.
byId('skip').onclick = (event) => {
  event.preventDefault();
  main.focus();
};
setUpTheme(byId('theme'));
addEventListener('hashchange', show);
show();
