/** A Map for keys that peers choose. When it is full, the older half is forgotten. */
export class BoundedMap<Key, Value> extends Map<Key, Value> {
  constructor(readonly limit: number) {
    super();
  }

  override set(key: Key, value: Value): this {
    if (this.size >= this.limit && !this.has(key)) {
      for (const oldest of [...this.keys()].slice(0, Math.ceil(this.limit / 2))) this.delete(oldest);
    }
    return super.set(key, value);
  }
}
