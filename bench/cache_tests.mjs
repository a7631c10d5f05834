// Runs the groups of https://github.com/http-tests/cache-tests that apply to a cache that serves only on failure.
//
// The suite expects a cache to answer while its origin is well. So here the origin fails for each request that
// must be answered from the cache; and one that must not be is first sent during a failure, and must fail.

import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { mkdtempDisposable, writeFile } from 'node:fs/promises'
import { createServer } from 'node:http'
import { tmpdir } from 'node:os'
import { join, resolve } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { pathToFileURL } from 'node:url'
import { parseArgs } from 'node:util'

const GROUPS = ['stale', 'vary', 'vary-parse', 'auth', 'headers', 'conditional-inm', 'conditional-lm']
const HOST = '127.0.0.1'

const { values: options, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    sidefuse: { type: 'string', default: 'sidefuse' },
    store: { type: 'string', default: 'memory' },
    public: { type: 'boolean', default: false } // Marks the responses public, but in `auth` and `headers`.
  }
})
if (positionals.length !== 1) {
  console.error('usage: node bench/cache_tests.mjs CHECKOUT [--sidefuse PATH] [--store URL] [--public]')
  process.exit(2)
}

const load = path => import(pathToFileURL(resolve(positionals[0], path)))
const groups = (await load('tests/index.mjs')).default.filter(group => GROUPS.includes(group.id))
const tests = new Map(groups.flatMap(group => group.tests.map(test => [test.id, test])))
const failing = new Set() // Ids of the tests whose origin is down.

async function listen (server) {
  await once(server.listen(0, HOST), 'listening')
  return server.address().port
}

async function startOrigin () {
  const handlers = {}
  for (const name of ['config', 'state', 'test']) {
    handlers[name] = (await load(`test-engine/server/handle-${name}.mjs`)).default
  }
  return listen(createServer((request, response) => {
    const [, name, ...rest] = request.url.split('?')[0].split('/')
    if (failing.has(request.headers['test-id']) || !(name in handlers)) response.writeHead(503).end()
    else handlers[name](rest, request, response)
  }).unref())
}

async function startSidefuse (folder, origin) {
  const placeholder = createServer()
  const port = await listen(placeholder)
  placeholder.close()
  const policy = join(folder, 'policy.yaml')
  await writeFile(policy, `
listen: ${HOST}:${port}
admin: off
stores: {cache: {url: '${options.store}', timeout: 5s}}
routes:
  - name: suite
    upstream: http://${HOST}:${origin}
    retry: off
    breaker: off
    fallback: [cache: {ignore_headers: [Req-Num]}]  # The suite numbers its requests.
`)
  const child = spawn(options.sidefuse, ['run', policy], { stdio: 'ignore' })
  process.on('exit', () => child.kill())
  child.unref()
  const url = `http://${HOST}:${port}`
  for (let tries = 0; !await fetch(url).catch(() => null); tries++) {
    if (tries === 300 || child.exitCode !== null) throw new Error('sidefuse did not start')
    await sleep(100)
  }
  return url
}

function addOutages () {
  const send = globalThis.fetch
  globalThis.fetch = async (url, init) => {
    const { 'Test-ID': id, 'Req-Num': number } = Object.fromEntries(init?.headers ?? [])
    const step = tests.get(id)?.requests[number - 1]
    const failsByItself = step?.disconnect || step?.response_status?.[0] >= 500
    if (number > 1) await sleep(200) // For what is sent to Redis in the background.
    if (!failsByItself && ['cached', 'not_cached'].includes(step?.expected_type)) {
      failing.add(id)
      const response = await send(url, init).finally(() => failing.delete(id))
      if (step.expected_type === 'cached' || response.status !== 503) return response
    }
    return send(url, init)
  }
}

function markPublic () {
  for (const group of groups.filter(each => each.id !== 'auth' && each.id !== 'headers')) {
    for (const step of group.tests.flatMap(test => test.requests)) {
      step.response_headers &&= [...step.response_headers, ['Cache-Control', 'public']]
    }
  }
}

await using folder = await mkdtempDisposable(join(tmpdir(), 'cache-tests-'))
const url = await startSidefuse(folder.path, await startOrigin())
if (options.public) markPublic()
addOutages()
const { runTests, getResults } = await load('test-engine/client/runner.mjs')
await runTests(groups, false, url)

const counts = {}
for (const [id, result] of Object.entries(getResults())) {
  const kind = tests.get(id).kind ?? 'required'
  const count = counts[kind] ??= { passed: 0, of: 0 }
  count.of += 1
  if (result === true) count.passed += 1
  else console.log(`${kind} ${id}: ${result[1]}`)
}
console.table(counts)
