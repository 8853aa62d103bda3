// Who may use what, as the bridge is told and as the clients expect. Each reload brings the next edition of it.

const numbered = (name: string, count: number) => Array.from({ length: count }, (_, at) => `${name}${at}`);

/** Only these get processes of their own, since two hundred would not fit in memory. */
export const LOCALS = ["ann", "bob", "cy"];
export const ADMIN = "ann";
/** They log in to some servers as themselves. */
export const MEMBERS = numbered("member", 12);
/** Their rights change with each edition. */
export const GUESTS = numbered("guest", 20);
export const REGULARS = [...LOCALS, ...MEMBERS, ...numbered("user", 165)];
export const CALLERS = [...REGULARS, ...GUESTS];

export const tokenOf = (caller: string) => `token-of-${caller}`;

export const TOOLS = ["write", "ask", "look", "erase"];
/** It is there in every second edition. */
export const EXTRA = "extra";
export const LOCAL_SERVERS = ["legacy", "modern", "slow"];
export const LOGIN_SERVERS = ["own-legacy", "own-modern"];
export const OPEN_SERVERS = ["shared", "remote-legacy", "remote-modern", EXTRA];
export const SERVERS = [...LOCAL_SERVERS, ...LOGIN_SERVERS, ...OPEN_SERVERS];
/** On the merged endpoints. */
export const MERGED_SERVERS = SERVERS.filter((server) => server !== "slow");
/** What every caller has in every edition. */
export const COMMON = { server: "remote-legacy", tool: "look" };

/** A guest's rule on the open servers, and the tools that it must leave. */
const ROLES = [
  { rule: {}, tools: TOOLS },
  { rule: { readOnly: true }, tools: ["look"] },
  { rule: { tools: ["wr*", "ask"] }, tools: ["write", "ask"] },
  { rule: undefined, tools: [] },
  { rule: { tools: ["look", "erase"], readOnly: true }, tools: ["look"] },
];

const roleOf = (edition: number, guest: string) => ROLES[(GUESTS.indexOf(guest) + edition) % ROLES.length];

export const hasServer = (edition: number, server: string) => server !== EXTRA || edition % 2 === 1;

/** A rule that names an absent server is a fault, and a glob that matches nothing is not. */
export const globsOf = (servers: string[]) =>
  servers.map((server) => (server === EXTRA ? `${EXTRA}*` : server));

export function rulesOf(edition: number) {
  const servers = globsOf(OPEN_SERVERS);
  return [
    { callers: LOCALS, servers: LOCAL_SERVERS },
    { callers: ["member*"], servers: LOGIN_SERVERS },
    { callers: [...LOCALS, "member*", "user*"], servers },
    { servers: [COMMON.server], tools: [COMMON.tool] },
    ...GUESTS.flatMap((guest) => {
      const { rule } = roleOf(edition, guest);
      return rule ? { callers: [guest], servers, ...rule } : [];
    }),
  ];
}

/** Only `requestBytes` is ever reached. The others change under the work that they count. */
export function limitsOf(edition: number) {
  const scale = 1 + (edition % 2);
  return {
    bufferedBytes: 256 * 1024,
    requestBytes: scale * 32 * 1024,
    calls: scale * 2000,
    callsPerMinutePerCaller: scale * 30_000,
  };
}

/** The tools that the rules must leave a caller on a server. */
export function toolsOf(edition: number, caller: string, server: string): string[] {
  if (!hasServer(edition, server)) return [];
  if (LOCAL_SERVERS.includes(server)) return LOCALS.includes(caller) ? TOOLS : [];
  if (LOGIN_SERVERS.includes(server)) return MEMBERS.includes(caller) ? TOOLS : [];
  if (!GUESTS.includes(caller)) return TOOLS;
  return [...roleOf(edition, caller).tools, ...(server === COMMON.server ? [COMMON.tool] : [])];
}
