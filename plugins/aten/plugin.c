/* Defines the operators and registers their rules. */
#include "aten.h"

static const struct {
    const char *schema, *tags;
} definitions[] = {
#include "schemas.inc"
};

extern const aten_family families_begin[] __asm__("__start_aten_families") __attribute__((weak, visibility("hidden")));
extern const aten_family families_end[] __asm__("__stop_aten_families") __attribute__((weak, visibility("hidden")));

static void register_row(kw_scope *s, const aten_row *row, kw_key implicit) {
    const kw_op *op = kw_find_op(s, row->op);
    kw_register_rules(s, row->op, &row->rules);
    if (kw_ok(s) && kw_op_has_tag(op, "implicit")) {
        kw_register(s, &(kw_kernel_spec){sizeof(kw_kernel_spec), .op = row->op, .key = implicit,
                                         .kernel = row->rules.decomposition, .data = row->rules.data});
    }
}

static void init(kw_scope *s) {
    for (int64_t i = 0; i < KW_COUNT(definitions); i++) kw_define(s, definitions[i].schema, definitions[i].tags);
    kw_key implicit = kw_find_key(s, "CompositeImplicitAutograd");
    for (const aten_family *family = families_begin; family < families_end; family++) {
        for (int64_t i = 0; i < family->n_rows; i++) register_row(s, &family->rows[i], implicit);
    }
}

KW_PLUGIN(.name = "aten", .init = init);
