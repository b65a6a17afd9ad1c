"""Files for Docker Compose, Kubernetes, Prometheus and Grafana."""
