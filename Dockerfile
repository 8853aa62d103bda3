ARG NODE_IMAGE=node:22-bookworm-slim

FROM ${NODE_IMAGE} AS build
WORKDIR /opt/mcp-bridge
COPY package.json package-lock.json ./
RUN npm ci --ignore-scripts
COPY tsconfig.json ./
COPY scripts/build.ts scripts/
COPY src src
RUN npm run build && chmod +x dist/cli/main.js && npm prune --omit=dev --ignore-scripts

FROM ${NODE_IMAGE}
# As process 1, Node would not reap the orphans that npx and shell scripts leave.
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates tini && rm -rf /var/lib/apt/lists/*
COPY --from=build /opt/mcp-bridge/package.json /opt/mcp-bridge/
COPY --from=build /opt/mcp-bridge/node_modules /opt/mcp-bridge/node_modules
COPY --from=build /opt/mcp-bridge/dist /opt/mcp-bridge/dist
RUN ln -s /opt/mcp-bridge/dist/cli/main.js /usr/local/bin/mcp-bridge
# The image's user "node", by number so that Kubernetes can see that it is not root.
USER 1000:1000
WORKDIR /home/node
ENV MCP_BRIDGE_LISTEN=http://0.0.0.0:8808/mcp
EXPOSE 8808
ENTRYPOINT ["tini", "--", "mcp-bridge"]
