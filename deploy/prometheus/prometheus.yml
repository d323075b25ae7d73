global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [rules.yml]

scrape_configs:
  # The DNS name `rssentry` has one A record per replica.
  - job_name: rssentry
    dns_sd_configs: [{ names: [rssentry], type: A, port: 8470 }]
