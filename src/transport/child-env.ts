/** What programs need in order to run at all. Every other variable may be a secret of the bridge's. */
const SAFE = [
  /^(?:PATH|HOME|USER|LOGNAME|SHELL|TERM|TMPDIR|TEMP|TMP)$/,
  /^(?:LANG|LANGUAGE|LC_\w+|TZ)$/,
  /^(?:DISPLAY|WAYLAND_DISPLAY|XAUTHORITY|XDG_\w+)$/,
  /^(?:HTTP|HTTPS|ALL|NO)_PROXY$/,
  /^(?:NODE_EXTRA_CA_CERTS|SSL_CERT_FILE|SSL_CERT_DIR|REQUESTS_CA_BUNDLE|CURL_CA_BUNDLE)$/,
  /^(?:APPDATA|LOCALAPPDATA|PROGRAMDATA|PROGRAMFILES|PROGRAMFILES\(X86\)|PROCESSOR_ARCHITECTURE)$/,
  /^(?:COMSPEC|PATHEXT|SYSTEMDRIVE|SYSTEMROOT|WINDIR|HOMEDRIVE|HOMEPATH|USERNAME|USERPROFILE)$/,
];

/** A child's whole environment. */
export function childEnv(configured: Readonly<Record<string, string>>): NodeJS.ProcessEnv {
  const safe = Object.entries(process.env).filter(([name]) => SAFE.some((re) => re.test(name.toUpperCase())));
  return { ...Object.fromEntries(safe), ...configured };
}
