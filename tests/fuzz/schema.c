/* The parser of schemas. */
#include "core/registry.h"
#include "fuzz.h"

void try_input(kw_scope *s, const uint8_t *data, size_t size) {
    const definition *d = parse_definition(s, kw_format(s, "%.*s", (int)size, data), "");
    if (!d) return;
    for (int32_t i = 0; i < d->schema.n_args; i++) {
        const kw_param *arg = &d->schema.args[i];
        kw_format(s, "%s %s=%s", arg->type, arg->name, kw_value_text(s, arg->default_value));
    }
    kw_value_release(d->memory);
}
