// Named statements, an error, a row limit and a notification. PG* variables name the server.
'use strict';

const assert = require('assert').strict;
const { once } = require('events');
const { Client } = require('pg');

async function main() {
  const client = new Client();
  await client.connect();
  for (let i = 0; i < 50; i++) {
    const result = await client.query({ name: 'next', text: 'SELECT $1::int + 1 AS next', values: [i] });
    assert.deepEqual(result.rows, [{ next: i + 1 }]);
  }
  await assert.rejects(client.query('SELECT $1::int', ['no number']), { code: '22P02' });

  const inParts = await client.query({ text: 'SELECT generate_series(1, 25)', rows: 10 });
  assert.equal(inParts.rows.length, 25);

  const notified = once(client, 'notification');
  await client.query("LISTEN node; NOTIFY node, 'hello'");
  assert.equal((await notified)[0].payload, 'hello');
  await client.end();
}

main().catch((error) => {
  console.error(error);
  process.exit(1);
});
