# Grafana's own Prometheus data source, reading `gpx_finelog serve`. Grafana ignores this folder: copy the file into
# datasources/ to use it. FINELOG_SERVE_URL is the server's address as Grafana reaches it, such as http://127.0.0.1:9464.
# FINELOG_SERVE_TOKEN is its token, if it has one.
apiVersion: 1

datasources:
  - name: Finelog (Prometheus)
    uid: finelog-prometheus
    type: prometheus
    access: proxy
    url: $FINELOG_SERVE_URL
    editable: true
    jsonData:
      # The longest time between scrapes in the store. With less, $__rate_interval can hold too few samples for a rate.
      timeInterval: 60s
      httpMethod: POST
      # From this version Grafana lists labels with match[], and not by fetching every series.
      prometheusType: Prometheus
      prometheusVersion: 2.50.1
      # The server has no rules of its own. Grafana's alert rules can still query it.
      manageAlerts: false
      httpHeaderName1: Authorization
    secureJsonData:
      httpHeaderValue1: Bearer $FINELOG_SERVE_TOKEN
