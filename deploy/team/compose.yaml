# A team's bridge: three replicas behind a balancer, for the people of one identity provider.
# docs/team.md says how to fill in .env.
name: mcp-bridge-team

services:
  balancer:
    image: haproxy:3.2-alpine
    # Put a proxy that ends TLS before this port, at PUBLIC_URL.
    ports: ["127.0.0.1:8808:8808"]
    volumes: ["../compose/haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro"]
    depends_on: [bridge]
    stop_grace_period: 40s
    restart: unless-stopped

  bridge:
    build: ../..
    command: ["--config", "/etc/mcp-bridge/config.json"]
    deploy:
      replicas: 3
    environment:
      PUBLIC_URL: ${PUBLIC_URL:?Set PUBLIC_URL to the origin at which people reach the bridge}
      ISSUER: ${ISSUER:?Set ISSUER to your identity provider's issuer}
      CLIENT_SECRET: ${CLIENT_SECRET:?Set CLIENT_SECRET to the secret of the client mcp-bridge}
      CREDENTIALS_KEY: ${CREDENTIALS_KEY:?Set CREDENTIALS_KEY to a long random text}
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
    # People's logins are here, encrypted, so they must outlast a restart.
    command: ["redis-server", "--appendonly", "yes"]
    volumes: ["logins:/data"]
    restart: unless-stopped

volumes:
  logins:
