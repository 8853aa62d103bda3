/** What a form's fields take. The same checks hold for a person's answer and for one from `--answer`. */
import { nearest } from "../../config/spelling.ts";
import { fromJson, type Json } from "../../protocol/json/bytes.ts";
import { Fields } from "../../protocol/json/fields.ts";
import { elementsOf } from "../../protocol/json/scanner.ts";
import { hasType, objectsIn, type Property, propertiesOf, suggestion, typeName } from "./schema.ts";

export interface Choice {
  readonly value: string;
  readonly title: string;
}

export function fieldsOf(question: Fields): Property[] {
  return propertiesOf(question.object("requestedSchema") ?? Fields.EMPTY);
}

/** What a field offers to choose from, in any of the specification's forms. Empty if it takes any value. */
export function choicesOf({ schema }: Property): Choice[] {
  const holder = schema.object("items") ?? schema;
  const titles = elementsOf(holder.get("enumNames"))?.map(fromJson);
  const plain = holder.strings("enum").map((value, at) => ({ value, title: String(titles?.[at] ?? value) }));
  const titled = objectsIn(holder.get("oneOf") ?? holder.get("anyOf")).flatMap((choice) => {
    const value = choice.string("const");
    return value === undefined ? [] : { value, title: choice.string("title") ?? value };
  });
  return [...plain, ...titled];
}

/** What is wrong with a value, as the end of a sentence. Patterns and formats are left to the server. */
export function faultIn(field: Property, json: Json | undefined): string | undefined {
  if (json === undefined) return field.required ? "is required" : undefined;
  if (!hasType(json, field.types)) return `must be of the type ${typeName(field)}`;
  const value = fromJson(json);
  const allowed: unknown[] = choicesOf(field).map((choice) => choice.value);
  if (allowed.length > 0 && ![value].flat().every((item) => allowed.includes(item)))
    return `must be one of ${allowed.join(", ")}`;

  const outside = (size: number, minKey: string, maxKey: string, unit: string) => {
    const [min, max] = [field.schema.number(minKey), field.schema.number(maxKey)];
    if (min !== undefined && size < min) return `must be at least ${min}${unit}`;
    return max !== undefined && size > max ? `must be at most ${max}${unit}` : undefined;
  };
  if (typeof value === "number") return outside(value, "minimum", "maximum", "");
  if (typeof value === "string") return outside([...value].length, "minLength", "maxLength", " characters");
  return Array.isArray(value) ? outside(value.length, "minItems", "maxItems", " of the choices") : undefined;
}

/** A sentence for each thing that is wrong with a whole answer. */
export function faultsIn(fields: readonly Property[], content: Fields): string[] {
  const names = fields.map(({ name }) => name);
  const unknown = content.keys().filter((name) => !names.includes(name));
  return [
    ...unknown.map((name) => `The form has no field "${name}".${suggestion(nearest(name, names))}`),
    ...fields.flatMap((field) => {
      const fault = faultIn(field, content.get(field.name));
      return fault ? `"${field.name}" ${fault}.` : [];
    }),
  ];
}
