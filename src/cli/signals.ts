import { isatty } from "node:tty";

type State =
  | { readonly kind: "starting"; hungUp: boolean }
  | { readonly kind: "running"; readonly reload: () => void }
  | { readonly kind: "stopping" };

/**
 * What the operator asks of a running bridge. The first stop signal drains it, and a second one
 * hurries it.
 */
export class Signals {
  /** Resolves to the cause. */
  readonly stopped: Promise<string>;
  readonly hurried: Promise<void>;
  #stop: (cause: string) => void = () => {};
  #hurry = () => {};
  #state: State = { kind: "starting", hungUp: false };

  constructor(onHangUp: "reload" | "stop") {
    this.stopped = new Promise((resolve) => {
      this.#stop = resolve;
    });
    this.hurried = new Promise((resolve) => {
      this.#hurry = resolve;
    });
    const hadTerminal = isatty(2);
    for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => this.#ask(signal));
    process.on("SIGHUP", () => {
      // A terminal that closes sends the same signal as an operator who wants a reload.
      if (onHangUp === "stop" || (hadTerminal && !isatty(2))) this.#ask("SIGHUP");
      else if (this.#state.kind === "running") this.#state.reload();
      else if (this.#state.kind === "starting") this.#state.hungUp = true;
    });
  }

  /** A reload that was asked for during the start happens now. */
  onReload(reload: () => void): void {
    const state = this.#state;
    if (state.kind !== "starting") return;
    this.#state = { kind: "running", reload };
    if (state.hungUp) reload();
  }

  /** Stops with no drain. */
  readonly abort = (cause: string): void => {
    this.#ask(cause);
    this.#hurry();
  };

  #ask(cause: string): void {
    if (this.#state.kind === "stopping") this.#hurry();
    this.#state = { kind: "stopping" };
    this.#stop(cause);
  }
}
