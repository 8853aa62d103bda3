# Three replicas behind a balancer. Set MCP_TOKEN to the bearer token that clients will send.
name: mcp-bridge

services:
  balancer:
    image: haproxy:3.2-alpine
    ports: ["127.0.0.1:8808:8808"]
    volumes: ["./haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro"]
    depends_on: [bridge]
    stop_grace_period: 40s
    restart: unless-stopped

  bridge:
    build: ../..
    command: ["--config", "/etc/mcp-bridge/config.json"]
    deploy:
      replicas: 3
    environment:
      MCP_TOKEN: ${MCP_TOKEN:?Set MCP_TOKEN to a long random text}
      MCP_BRIDGE_ADMIN_LISTEN: http://0.0.0.0:9090
      MCP_BRIDGE_REDIS: redis://redis:6379
    volumes: ["./config.json:/etc/mcp-bridge/config.json:ro"]
    depends_on: [redis]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    # Above timeouts.drainMs, which outlasts an open question. A replica with nothing open stops at once.
    stop_grace_period: 980s
    restart: unless-stopped

  redis:
    image: redis:7-alpine
    # The replicas write their records again if Redis comes back empty.
    command: ["redis-server", "--save", ""]
    restart: unless-stopped
