apiVersion: 1
providers:
  - { name: rssentry, type: file, options: { path: /etc/grafana/dashboards } }
