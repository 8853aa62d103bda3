/** A cache that keeps a value only while something else does, or until the collector has run. It needs no limit. */
export class WeakCache<Value extends object> {
  readonly #byKey = new Map<string, WeakRef<Value>>();
  readonly #collected = new FinalizationRegistry<string>((key) => {
    if (!this.get(key)) this.#byKey.delete(key);
  });

  get(key: string): Value | undefined {
    return this.#byKey.get(key)?.deref();
  }

  set(key: string, value: Value): Value {
    this.#byKey.set(key, new WeakRef(value));
    this.#collected.register(value, key);
    return value;
  }

  /** What `make` gives, unless that is still there. The key must hold all that it depends on. */
  made(key: string, make: () => Value): Value {
    return this.get(key) ?? this.set(key, make());
  }
}
