/** The page at /ui. Preact writes every name and message as text, never as markup. */
import { render } from "preact";
import { useState } from "preact/hooks";
import type { Overview } from "../telemetry/activity/overview.ts";
import { LatestCalls, Running, Waiting } from "./calls.tsx";
import { type Feed, useFeed } from "./feed.ts";
import { age, timeOfDay } from "./format.ts";
import { Merged } from "./merged.tsx";
import { Plots } from "./plots.tsx";
import { Servers } from "./servers.tsx";

/** The token is kept for as long as this tab is open. */
const TOKEN_KEY = "mcp-bridge token";

function Page() {
  const [credential, setCredential] = useState({ token: sessionStorage.getItem(TOKEN_KEY) ?? "" });
  const [server, setServer] = useState<string>();
  const [call, setCall] = useState<string>();
  const feed = useFeed(credential, { server, call });
  const overview = "overview" in feed ? feed.overview : undefined;

  function signIn(token: string): void {
    sessionStorage.setItem(TOKEN_KEY, token);
    setCredential({ token });
  }

  return (
    <>
      <header>
        <h1>mcp-bridge</h1>
        {overview && <Identity overview={overview} />}
        <Connection feed={feed} />
        {overview && credential.token && (
          <button type="button" class="plain" onClick={() => signIn("")}>
            Sign out
          </button>
        )}
      </header>
      {feed.kind === "lost" && (
        <p class="notice" role="alert">
          <strong>The bridge does not answer.</strong>{" "}
          {overview && `What you see is from ${timeOfDay(overview.now)}. `}The page keeps trying.
        </p>
      )}
      {feed.kind === "locked" && <SignIn message={feed.message} onToken={signIn} />}
      {overview && (
        <main class={feed.kind}>
          <Plots overview={overview} />
          <div class="columns">
            <div class="stack">
              <Servers overview={overview} open={server} onOpen={setServer} />
              <Merged overview={overview} />
            </div>
            <div class="stack">
              <Waiting overview={overview} />
              <Running overview={overview} />
            </div>
          </div>
          <LatestCalls overview={overview} open={call} onOpen={setCall} />
        </main>
      )}
    </>
  );
}

function Identity({ overview: { version, now, startedAt, replica } }: { overview: Overview }) {
  return (
    <p class="muted">
      {version} · up {age(now - startedAt)}
      {replica && ` · this replica only: ${replica.host} (${replica.id})`}
    </p>
  );
}

function Connection({ feed }: { feed: Feed }) {
  const [tone, text] = {
    connecting: ["neutral", "Connecting"],
    live: feed.kind === "live" && feed.overview.draining ? ["warn", "Stopping"] : ["good", "Live"],
    lost: ["bad", "Disconnected"],
    locked: ["neutral", "Locked"],
  }[feed.kind];
  return (
    <p class={`connection state ${tone}`} role="status">
      {text}
    </p>
  );
}

function SignIn({ message, onToken }: { message: string; onToken(token: string): void }) {
  const [token, setToken] = useState("");
  function submit(event: Event): void {
    event.preventDefault();
    onToken(token);
  }
  return (
    <form class="card sign-in" onSubmit={submit}>
      <h2>This page is for admins</h2>
      <p class="muted">
        Enter the token of a caller that <code>auth.admins</code> names. It stays in this tab.
      </p>
      <input
        type="password"
        aria-label="Token"
        placeholder="Token"
        autocomplete="off"
        required
        pattern="[!-~]+"
        value={token}
        onInput={({ currentTarget }) => setToken(currentTarget.value.trim())}
      />
      <button type="submit">Open</button>
      <p class="muted" role="alert">
        {message}.
      </p>
    </form>
  );
}

render(<Page />, document.body);
