global:
  scrape_interval: 1s
  evaluation_interval: 15s
rule_files: [rules/recording.yml, rules/alerts.yml]
scrape_configs:
  - job_name: pgdyno
    static_configs:
      # The load shares the proxy's network.
      - targets: ["proxy:9543", "proxy:9544"]
