import { hash } from "node:crypto";

/** Every name in Redis. The version changes with any format, so replicas that differ in it never meet. */
export const PREFIX = "mcp-bridge:v1:";

const digest = (key: string) => hash("sha256", key, "base64url");

export const PULSE = `${PREFIX}pulse`;
export const GRACE = `${PREFIX}grace`;

export const aliveKey = (replica: string) => `${PREFIX}alive:${replica}`;
export const channelOf = (replica: string) => `${PREFIX}relay:${replica}`;
export const leaseKey = (key: string) => `${PREFIX}lease:${digest(key)}`;
export const recordKey = (key: string) => `${PREFIX}record:${digest(key)}`;
export const parcelKey = (secret: string) => `${PREFIX}parcel:${digest(secret)}`;
