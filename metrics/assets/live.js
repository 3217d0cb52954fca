// The live page. Whatever comes from a snapshot is set as text, never as markup.
(function () {
  'use strict';

  const maxRows = 200;
  const byId = (id) => document.getElementById(id);
  const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue('--' + name).trim();
  const opened = new Set();  // The statements whose whole text is shown.
  let snapshot = null;
  let paused = false;

  function element(tag, text, className) {
    const node = document.createElement(tag);
    node.textContent = text || '';
    if (className) node.className = className;
    return node;
  }

  function fixed(value, places) {
    if (value === null || value === undefined) return '\u2013';
    return value.toLocaleString('en-US', { minimumFractionDigits: places, maximumFractionDigits: places });
  }
  const rate = (value) => fixed(value, value >= 1000 ? 0 : value > 0 && value < 0.1 ? 3 : 1);
  const time = (value) => fixed(value, value >= 1000 ? 0 : value >= 100 ? 1 : 3);
  const count = (value) => fixed(value, 0);

  const number = (key, title, format, help) => ({ key, title, format, help, kind: 'number' });
  const name = (key, title) => ({ key, title: title || key, format: String, kind: 'name' });
  const state = { key: 'state', title: 'state', format: (text) => text.replace(/_/g, ' '), kind: 'name' };
  const sql = (title) => ({ key: 'query', title, format: (text) => text || '', kind: 'sql' });
  const slot = number('connection', 'slot', String);
  const pid = number('backend_pid', 'pid', (value) => (value ? String(value) : '\u2013'), 'The server process');

  function compare(a, b) {
    if (typeof a === 'number' && typeof b === 'number') return a - b;
    return String(a).localeCompare(String(b), 'en', { numeric: true });
  }

  class Table {
    constructor(id, columns, sortKey, rowsOf, emptyNote) {
      Object.assign(this, { columns, sortKey, rowsOf, emptyNote, descending: sortKey !== 'connection' });
      const table = element('table');
      this.heads = columns.map((column) => this.head(column));
      table.createTHead().insertRow().append(...this.heads);
      this.body = table.createTBody();
      this.note = element('p', '', 'note');
      const scroll = element('div', '', 'scroll');
      scroll.append(table, this.note);
      byId(id).append(scroll);
    }

    head(column) {
      const cell = element('th', '', column.kind);
      const button = cell.appendChild(element('button', column.title));
      button.dataset.key = column.key;
      button.title = column.help || '';
      button.addEventListener('click', () => {
        this.descending = this.sortKey === column.key ? !this.descending : column.kind === 'number';
        this.sortKey = column.key;
        this.draw();
      });
      return cell;
    }

    // A row without a value comes last in either direction.
    order(a, b) {
      const [x, y] = [a, b].map((row) => (row[this.sortKey] === undefined ? null : row[this.sortKey]));
      if (x === null || y === null) return (x === null) - (y === null);
      return this.descending ? compare(y, x) : compare(x, y);
    }

    // Cells are kept and rewritten only when they change, so that a selection or a click survives a refresh.
    fill(line, row) {
      this.columns.forEach((column, i) => {
        const cell = line.cells[i] || line.appendChild(element('td', '', column.kind));
        const text = column.format(row[column.key]);
        if (cell.textContent !== text) cell.textContent = text;
        if (column.kind !== 'number') cell.title = text;
        cell.classList.toggle('whole', column.kind === 'sql' && opened.has(text));
        cell.classList.toggle('alarming', column.key === 'errors_per_s' && row.errors_per_s > 0);
      });
    }

    draw() {
      if (!snapshot) return;
      const wanted = byId('filter').value.trim().toLowerCase();
      const matches = (row) => this.columns.some((column) => column.kind !== 'number' &&
        column.format(row[column.key]).toLowerCase().includes(wanted));
      const rows = this.rowsOf(snapshot).filter(matches).sort((a, b) => this.order(a, b));
      rows.slice(0, maxRows).forEach((row, i) => this.fill(this.body.rows[i] || this.body.insertRow(), row));
      while (this.body.rows.length > rows.length) this.body.deleteRow(-1);
      this.columns.forEach((column, i) => {
        if (column.key !== this.sortKey) return this.heads[i].removeAttribute('aria-sort');
        this.heads[i].setAttribute('aria-sort', this.descending ? 'descending' : 'ascending');
      });
      this.note.textContent = rows.length === 0 ? (wanted ? 'Nothing matches the filter.' : this.emptyNote)
        : rows.length > maxRows ? `The first ${maxRows} of ${count(rows.length)}. Sort or filter to see others.` : '';
    }
  }

  const tables = [
    new Table('statements', [
      number('busy', 'busy', (value) => fixed(value, 3), 'Seconds a second spent in the calls that ended'),
      number('calls_per_s', 'calls/s', rate), number('p50_ms', 'p50 ms', time), number('p99_ms', 'p99 ms', time),
      number('rows_per_s', 'rows/s', rate), number('errors_per_s', 'errors/s', rate),
      number('calls', 'calls', count, 'Since the start'), name('database'), sql('statement'),
    ], 'busy', (data) => data.statements, 'No statement has ended yet.'),
    new Table('running', [
      number('running_s', 'seconds', (value) => fixed(value, 3)), slot, pid, name('user'), name('database'), sql('statement'),
    ], 'running_s', (data) => data.connections.filter((row) => 'running_s' in row), 'Nothing is running.'),
    new Table('connections', [
      slot, pid, number('tps', 'tps', rate), number('p50_ms', 'p50 ms', time, 'Of the last 30 to 60 seconds'),
      number('p99_ms', 'p99 ms', time, 'Of the last 30 to 60 seconds'), state,
      number('idle_in_transaction_s', 'idle s', (value) => fixed(value, 1), 'Seconds idle in a transaction'), name('user'), name('database'),
      name('application'), name('client'),
    ], 'connection', (data) => data.connections, 'No connection is open.'),
  ];

  function chart(id, series, format) {
    const clock = (seconds) => new Date(seconds * 1000).toLocaleTimeString('en-GB');
    const axis = (ticks) => ({ grid: { color: () => colour('line') }, ticks: { color: () => colour('faint'), maxRotation: 0, ...ticks } });
    return new Chart(byId(id), {
      type: 'line',
      data: {
        datasets: series.map(([key, label, shade]) => ({
          key, label, data: [], borderColor: colour(shade), backgroundColor: colour(shade), borderWidth: 1.5,
          // A second between two empty ones has no line.
          pointRadius: ({ dataset, dataIndex }) => ([-1, 1].some((step) => (dataset.data[dataIndex + step] || { y: null }).y !== null) ? 0 : 2),
        })),
      },
      options: {
        animation: false,
        maintainAspectRatio: false,
        interaction: { mode: 'index', intersect: false },
        scales: {
          x: { type: 'linear', ...axis({ callback: clock, maxTicksLimit: 7, includeBounds: false }) },
          y: { beginAtZero: true, ...axis({ maxTicksLimit: 6 }) },
        },
        plugins: {
          legend: { align: 'end', labels: { boxHeight: 2, boxWidth: 14, color: colour('faint') } },
          tooltip: { callbacks: { title: ([item]) => clock(item.parsed.x), label: (item) => `${item.dataset.label}: ${format(item.parsed.y)}` } },
        },
      },
    });
  }

  const charts = [
    chart('tps', [['tps', 'all', 'blue'], ['rollbacks_per_s', 'rolled back', 'red']], rate),
    chart('latency', [['p50_ms', 'p50', 'blue'], ['p99_ms', 'p99', 'orange']], time),
  ];

  function drawChart(drawn) {
    const seconds = snapshot.timeline;
    if (seconds.length === 0) return;
    drawn.data.datasets.forEach((set) => { set.data = seconds.map((second) => ({ x: second.time, y: second[set.key] })); });
    const end = seconds[seconds.length - 1].time;
    Object.assign(drawn.options.scales.x, { min: Math.min(seconds[0].time, end - 30), max: end });
    drawn.update();
  }

  function draw() {
    const inState = (wanted) => count(snapshot.connections.filter((row) => row.state === wanted).length);
    byId('figures').replaceChildren(...[
      ['tps', rate(snapshot.tps)], ['p50 ms', time(snapshot.p50_ms)], ['p99 ms', time(snapshot.p99_ms)],
      ['rollbacks/s', rate(snapshot.rollbacks_per_s)], ['connections', count(snapshot.connections.length)],
      ['active', inState('active')], ['idle in transaction', inState('idle_in_transaction')],
    ].map(([title, value]) => {
      const figure = element('div');
      figure.append(element('dt', title), element('dd', value));
      return figure;
    }));
    byId('source').textContent = snapshot.source;
    byId('status').textContent = `rates and times of the last ${count(Math.max(snapshot.window_s, 1))} s`;
    document.title = `${rate(snapshot.tps)} tps \u00b7 pgdyno ${snapshot.source}`;
    charts.forEach(drawChart);
    tables.forEach((table) => table.draw());
  }

  async function refresh() {
    try {
      const response = await fetch('api/snapshot', { cache: 'no-store', signal: AbortSignal.timeout(10000) });
      if (!response.ok) throw new Error(`status ${response.status}`);
      const received = await response.json();
      if (paused) return;
      snapshot = received;
      document.body.classList.remove('stale');
      draw();
    } catch (error) {
      document.body.classList.add('stale');
      document.title = 'pgdyno';
      byId('status').textContent = `pgdyno does not answer (${error.message}); these figures are old`;
    }
  }

  async function poll() {
    if (!paused && !document.hidden) await refresh();
    setTimeout(poll, 1000);
  }

  byId('filter').addEventListener('input', () => tables.forEach((table) => table.draw()));
  byId('pause').addEventListener('click', ({ target }) => {
    paused = !paused;
    target.textContent = paused ? 'Resume' : 'Pause';
    target.setAttribute('aria-pressed', paused);
    byId('status').textContent = paused ? 'paused' : '';
  });
  document.addEventListener('click', ({ target }) => {
    if (!target.matches('td.sql') || !getSelection().isCollapsed) return;
    if (!opened.delete(target.textContent)) opened.add(target.textContent);
    tables.forEach((table) => table.draw());
  });
  poll();
})();
