import { ALL } from "../../config/merged.ts";
import { printable } from "../../telemetry/readable.ts";
import { table } from "../table.ts";
import type { AccessReport, Advice, Healthy, MergedReport, Report, ServerReport } from "./findings.ts";

const HEADINGS = ["SERVER", "STATE", "ERA", "REVISION", "TRANSPORT", "START", "TOOLS", "NOISE", "LOGIN"];
const WIDTH = 78;

type Note = [label: string, text: string];

/** The report for a person: a table, and then what there is to say about each server. */
export function render({ servers, merged, redis, issuer, access, warnings }: Report): string {
  const sections = servers.map((server) => section(server.name, notesOn(server)));
  for (const endpoint of merged) {
    const title = endpoint.name === ALL ? "All servers merged" : `Merged endpoint ${endpoint.name}`;
    sections.push(section(title, mergedNotes(endpoint)));
  }
  for (const [title, check] of [
    ["Redis", redis],
    ["JWT issuer", issuer],
  ] as const) {
    if (check) sections.push(section(title, check.ok ? [["state", "ok"]] : adviceNotes(check)));
  }
  if (access) sections.push(section(`As ${access.caller}`, accessNotes(access)));
  if (warnings.length > 0)
    sections.push(
      section(
        "Configuration",
        warnings.flatMap((text) => wrapped("warning", text)),
      ),
    );
  return [table([HEADINGS, ...servers.map(rowOf)]), ...sections].join("\n\n");
}

function rowOf(server: ServerReport): string[] {
  if ("issuer" in server) return [server.name, "ok", "-", "-", "-", "-", "-", "-", server.login ?? "-"];
  const facts = server.ok
    ? ["ok", server.era, server.revision, server.transport, `${server.startMs} ms`, `${server.tools.length}`]
    : ["BROKEN", "-", "-", "-", "-", "-"];
  return [server.name, ...facts, `${server.noise}`, server.login ?? "-"];
}

function notesOn(server: ServerReport): Note[] {
  if ("issuer" in server)
    return wrapped(
      "login",
      `Each caller gets its own token from ${server.issuer ?? "the server's provider"}, so the doctor cannot list the tools.`,
    );
  const notes = server.ok ? toolNotes(server) : adviceNotes(server);
  if (server.ok && server.advice) notes.push(...adviceNotes(server.advice));
  if (!server.ok) notes.push(...server.stderr.map((line, at): Note => [at === 0 ? "stderr" : "", line]));
  if (server.noise > 0) {
    notes.push(["noise", "Some of its output is no message, and is skipped. Have it log to stderr."]);
  }
  return notes;
}

function accessNotes({ restricted, servers }: AccessReport): Note[] {
  if (!restricted)
    return [["all servers", "There are no rules under access, so every caller gets everything."]];
  return servers.flatMap(({ name, rules, content, tools }) => {
    if (rules.length === 0) return wrapped(name, "does not exist for this caller: no rule allows it");
    const givenBy = (rule: number | undefined) => [
      ...tools.filter((tool) => tool.rule === rule).map((tool) => tool.name),
      ...(content === rule ? ["prompts and resources"] : []),
    ];
    const lines = rules.map(
      (rule) => `by access[${rule}]: ${givenBy(rule).join(", ") || "no further tool that the doctor found"}`,
    );
    if (givenBy(undefined).length > 0) lines.push(`hidden: ${givenBy(undefined).join(", ")}`);
    return lines.flatMap((line, at) => wrapped(at === 0 ? name : "", line));
  });
}

function adviceNotes({ message, fix }: Advice): Note[] {
  return [...wrapped("problem", message), ...wrapped("fix", fix)];
}

function toolNotes({ tools, deniedTools }: Healthy): Note[] {
  const groups = new Map<string, string[]>([["tools", []]]);
  function add(label: string, name: string): void {
    if (!groups.has(label)) groups.set(label, []);
    groups.get(label)?.push(name);
  }
  for (const { name, dependsOn, task } of tools) {
    add(dependsOn.length > 0 ? `depend on ${dependsOn.join(", ")}` : "tools", name);
    if (task) add(task === "required" ? "need tasks" : "offer tasks", name);
  }
  for (const name of deniedTools) add("denied", name);
  return [...groups].flatMap(([label, names]) => wrapped(label, names.join(", ") || "none"));
}

function mergedNotes(endpoint: MergedReport): Note[] {
  const { servers, unlisted, tools, bytes, searchBytes, clashes, shortened, invalid } = endpoint;
  const size = (bytes: number) => `${(bytes / 1000).toFixed(1)} kB`;
  const search = searchBytes ? `; a client gets the search tools, in ${size(searchBytes)}` : "";
  const notes: Note[] = [
    ["servers", servers.join(", ")],
    ["not counted", unlisted.join(", ")],
    ["size", `${tools.length} tools in ${size(bytes)}${search}`],
    ["tools", tools.join(", ")],
    ...clashes.map(
      ({ name, servers }): Note => [
        "clash",
        `${name} comes from ${servers.join(" and ")}, so it is not served. Give a server another prefix, or deny one of the tools.`,
      ],
    ),
    ...shortened.map(
      ({ server, tool, name }): Note => ["shortened", `${tool} of ${server} is served as ${name}`],
    ),
    ...invalid.map(
      ({ server, tool }): Note => [
        "invalid",
        `${tool || "A tool with no name"} of ${server} is left out, since clients would refuse its definition`,
      ],
    ),
  ];
  return notes.flatMap(([label, text]) => wrapped(label, text));
}

function wrapped(label: string, text: string): Note[] {
  const lines = printable(text).match(new RegExp(`\\S.{0,${WIDTH}}(?= |$)|\\S+`, "g")) ?? [];
  return lines.map((line, at) => [at === 0 ? label : "", line]);
}

function section(title: string, notes: Note[]): string {
  return `${printable(title)}\n${table(notes, "  ")}`;
}
