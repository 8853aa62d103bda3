/** Whether a request that was refused with this status may be granted later. */
export function isTransient(status: number): boolean {
  return status >= 500 || status === 408 || status === 409 || status === 429;
}

/** Whether a status asks for other credentials. */
export function deniesAccess(status: number): boolean {
  return status === 401 || status === 403;
}
