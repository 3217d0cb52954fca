apiVersion: 1
providers:
  - name: pgdyno
    folder: pgdyno
    type: file
    options:
      path: /usr/share/pgdyno/grafana/dashboards
