# A legacy HTTP server with the bridge beside it, and a Redis. It needs Kubernetes 1.29, and the Secret "mcp-token".
apiVersion: v1
kind: ConfigMap
metadata:
  name: mcp
data:
  config.json: |
    {
      "adminListen": "http://0.0.0.0:9090",
      "auth": { "tokens": { "admin": "${file:/run/secrets/mcp/token}" } },
      "timeouts": { "parkMs": 900000, "drainMs": 960000 },
      "mcpServers": { "app": { "url": "http://127.0.0.1:3001/mcp" } }
    }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: mcp
spec:
  replicas: 1
  selector:
    matchLabels: { app: mcp }
  template:
    metadata:
      labels: { app: mcp }
    spec:
      # The preStop pause, then timeouts.drainMs, and some to spare. A pod with nothing open stops at once.
      terminationGracePeriodSeconds: 980
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        seccompProfile: { type: RuntimeDefault }
      # As an init container that keeps running, the server is stopped only after the bridge has drained.
      initContainers:
        - name: server
          restartPolicy: Always
          image: node:22-bookworm-slim
          command: ["npx", "-y", "@modelcontextprotocol/server-everything", "streamableHttp"]
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
      containers:
        - name: bridge
          # Build the Dockerfile, and name your copy of the image here.
          image: mcp-bridge:0.2.0
          args: ["--config", "/etc/mcp-bridge/config.json"]
          env:
            - name: REDIS_PASSWORD
              valueFrom: { secretKeyRef: { name: mcp-token, key: redis-password } }
            - { name: MCP_BRIDGE_REDIS, value: "redis://:$(REDIS_PASSWORD)@mcp-redis:6379" }
          ports:
            - { name: mcp, containerPort: 8808 }
            - { name: admin, containerPort: 9090 }
          startupProbe:
            httpGet: { path: /healthz, port: admin }
            periodSeconds: 1
            failureThreshold: 60
          livenessProbe:
            httpGet: { path: /healthz, port: admin }
            timeoutSeconds: 5
          readinessProbe:
            # The bridge waits up to three seconds for the server.
            httpGet: { path: /readyz/app, port: admin }
            periodSeconds: 5
            timeoutSeconds: 4
          lifecycle:
            # New requests get 503 once the drain begins, so the Service must let go of the pod first.
            preStop:
              exec: { command: ["sleep", "5"] }
          resources:
            requests: { cpu: 100m, memory: 128Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/mcp-bridge, readOnly: true }
            - { name: token, mountPath: /run/secrets/mcp, readOnly: true }
      volumes:
        - { name: config, configMap: { name: mcp } }
        - { name: token, secret: { secretName: mcp-token } }
---
apiVersion: v1
kind: Service
metadata:
  name: mcp
spec:
  selector: { app: mcp }
  ports:
    - { name: mcp, port: 8808, targetPort: mcp }
---
# The server has no authentication of its own, so only the bridge's ports are open to other pods.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: mcp
spec:
  podSelector:
    matchLabels: { app: mcp }
  policyTypes: [Ingress]
  ingress:
    - ports:
        - { port: mcp }
        - { port: admin }
---
# Through Redis, a new pod passes an answer on to the old pod that asked the question.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: mcp-redis
spec:
  # Two at once would split the bridges.
  strategy: { type: Recreate }
  selector:
    matchLabels: { app: mcp-redis }
  template:
    metadata:
      labels: { app: mcp-redis }
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: redis
          image: redis:7-alpine
          args: ["redis-server", "--save", "", "--requirepass", "$(REDIS_PASSWORD)"]
          env:
            - name: REDIS_PASSWORD
              valueFrom: { secretKeyRef: { name: mcp-token, key: redis-password } }
          resources:
            requests: { cpu: 50m, memory: 64Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
---
apiVersion: v1
kind: Service
metadata:
  name: mcp-redis
spec:
  selector: { app: mcp-redis }
  ports:
    - { name: redis, port: 6379 }
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: mcp-redis
spec:
  podSelector:
    matchLabels: { app: mcp-redis }
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: { app: mcp }
      ports:
        - { port: 6379 }
