// A real redis-server on a free loopback port, which a test can kill, freeze and restart.

import { type ChildProcess, execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { type AddressInfo, createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";
import { provision } from "./provision.ts";

export interface RedisOptions {
  readonly password?: string;
  /** Serves `rediss://` with a new self-signed certificate, or with that of another Redis. */
  readonly tls?: boolean | string;
  /** Makes it a Sentinel, with these lines in its file. */
  readonly sentinel?: readonly string[];
  /** More arguments for redis-server. */
  readonly config?: readonly string[];
}

export interface TestRedis {
  readonly url: string;
  readonly port: number;
  /** With `tls`, the file to name in `NODE_EXTRA_CA_CERTS`. */
  readonly certificate: string | undefined;
  kill(): Promise<void>;
  /** Comes back empty, on the same port. */
  restart(): Promise<void>;
  /** Connections stay open, and nothing is answered. */
  freeze(): void;
  thaw(): void;
  stop(): Promise<void>;
}

const running = new Set<ChildProcess>();
process.on("exit", () => {
  for (const server of running) server.kill("SIGKILL");
});

export async function startRedis({
  password,
  tls,
  sentinel,
  config = [],
}: RedisOptions = {}): Promise<TestRedis> {
  const program = await provision("redis-server", {
    debian: ["redis-server", "redis-tools"],
    conda: "redis-server",
  });
  const folder = await mkdtemp(join(tmpdir(), "mcp-bridge-redis-"));
  const certificate = tls === true ? await selfSign(folder) : tls || undefined;

  const args = ["--bind", "127.0.0.1", "--dir", folder, "--save", "", "--appendonly", "no", ...config];
  if (password) args.push("--requirepass", password);
  if (certificate) {
    args.push("--tls-cert-file", certificate, "--tls-key-file", certificate, "--tls-auth-clients", "no");
    args.push("--tls-ca-cert-file", certificate, "--tls-replication", "yes");
  }
  if (sentinel) {
    const file = join(folder, "sentinel.conf");
    await writeFile(file, sentinel.join("\n"));
    // The program redis-sentinel is a link to redis-server that implies this flag.
    args.unshift(file, "--sentinel");
  }
  const listen = (port: number) =>
    launch(program, [...args, ...(tls ? ["--port", "0", "--tls-port"] : ["--port"]), String(port)]);

  // Redis cannot pick a port itself, and another process may take a free one first.
  let port = 0;
  let server: ChildProcess;
  for (let attempt = 1; ; attempt++) {
    try {
      port = await freePort();
      server = await listen(port);
      break;
    } catch (error) {
      if (attempt === 3) throw error;
    }
  }

  async function kill() {
    if (!running.has(server)) return;
    server.kill("SIGKILL");
    await once(server, "exit");
  }

  const credentials = password ? `:${encodeURIComponent(password)}@` : "";
  return {
    url: `${tls ? "rediss" : "redis"}://${credentials}127.0.0.1:${port}`,
    port,
    certificate,
    kill,
    async restart() {
      await kill();
      server = await listen(port);
    },
    freeze: () => void server.kill("SIGSTOP"),
    thaw: () => void server.kill("SIGCONT"),
    async stop() {
      await kill();
      await rm(folder, { recursive: true, force: true });
    },
  };
}

/** A primary, its replica and three Sentinels, which know the primary as "main" and have a password of their own. */
export async function startSentinels({ tls = false } = {}) {
  const [password, sentinelPassword] = ["d@ta/pass", "watch+pass"];
  const config = ["--masterauth", password, "--repl-diskless-sync-delay", "0"];
  const primary = await startRedis({ password, tls, config });
  const alike = { tls: primary.certificate };
  const replicaOf = ["--replicaof", "127.0.0.1", String(primary.port)];
  const replica = await startRedis({ ...alike, password, config: [...config, ...replicaOf] });
  const sentinel = [
    `sentinel monitor main 127.0.0.1 ${primary.port} 2`,
    `sentinel auth-pass main ${password}`,
    // It would take up to ten seconds to learn of it.
    `sentinel known-replica main 127.0.0.1 ${replica.port}`,
    "sentinel down-after-milliseconds main 2000",
    "sentinel failover-timeout main 5000",
  ];
  const sentinels = await Promise.all(
    [1, 2, 3].map(() => startRedis({ ...alike, password: sentinelPassword, sentinel })),
  );
  const hosts = sentinels.map(({ port }) => `127.0.0.1:${port}`).join();
  return {
    url: `${tls ? "rediss" : "redis"}+sentinel://:${encodeURIComponent(password)}@${hosts}/main?sentinel_password=${sentinelPassword}`,
    primary,
    replica,
    sentinels,
    stop: () => Promise.all([primary, replica, ...sentinels].map((server) => server.stop())),
  };
}

function launch(program: string, args: string[]): Promise<ChildProcess> {
  const server = spawn(program, args, { stdio: ["ignore", "pipe", "inherit"] });
  running.add(server);
  return new Promise((resolve, reject) => {
    let output = "";
    server.stdout.on("data", (chunk) => {
      output += chunk;
      if (/ready to accept connections|\+monitor master/i.test(output)) resolve(server);
    });
    server.on("error", reject);
    server.on("exit", () => {
      running.delete(server);
      reject(new Error(`redis-server did not start:\n${output}`));
    });
  });
}

export async function freePort(): Promise<number> {
  const probe = createServer().listen(0, "127.0.0.1");
  await once(probe, "listening");
  const { port } = probe.address() as AddressInfo;
  await once(probe.close(), "close");
  return port;
}

/** One PEM file with the key and the certificate. */
async function selfSign(folder: string): Promise<string> {
  const openssl = await provision("openssl", { debian: "openssl", conda: "openssl" });
  const file = join(folder, "redis.pem");
  const request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=redis -addext subjectAltName=IP:127.0.0.1";
  await promisify(execFile)(openssl, [...request.split(" "), "-keyout", file, "-out", file]);
  return file;
}
