# A daemon, a simulated arm that teaches it, and the dashboard. See docs/deployment.md.
name: adaptd

x-container: &container
  build:
    context: ..
    dockerfile: docker/Dockerfile
    args:
      EXTRAS: demo,dashboard
  restart: unless-stopped
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-client: &client
  <<: *container
  volumes: ["sockets:/run/adaptd:ro"]
  healthcheck:
    disable: true
  depends_on:
    daemon:
      condition: service_healthy

services:
  daemon:
    <<: *container
    command: [serve, /usr/share/adaptd/configs/arm.toml, --priority, "40", --lock-memory]
    network_mode: none
    volumes: ["sockets:/run/adaptd", "state:/var/lib/adaptd"]
    ulimits:
      rtprio: 40
      memlock: -1

  robot:
    <<: *client
    command: [demo, --endpoint, "ipc:///run/adaptd", --forever]
    network_mode: none
    environment:
      MUJOCO_GL: disabled

  dashboard:
    <<: *client
    command: [dashboard, --host, 0.0.0.0, --port, "8050"]
    environment:
      # If it is empty, the dashboard logs a random one. Requiring it here would make "down" and "logs" need it too.
      ADAPTD_DASHBOARD_TOKEN: ${ADAPTD_DASHBOARD_TOKEN:-}
    ports: ["127.0.0.1:8050:8050"]

volumes:
  sockets:
  state:
