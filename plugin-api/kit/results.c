/* The check of results that come from code which the schema's types do not bind. */
#include <keyway/private/library.h>
#include <string.h>

/* A gradient that was not asked for is left out. Nothing of Keyway's reads the results of a stranger's operator. */
static bool may_leave_out(const kw_call *c, int result) {
    const kw_schema *schema = kw_op_schema(c->op);
    for (int i = 0; i < c->n_args; i++) {
        bool is_mask = schema->args[i].tag == KW_TAG_BOOL && c->args[i].tag == KW_TAG_INTS;
        if (is_mask && c->args[i].n == c->n_results) return !c->args[i].ints[result];
    }
    bool is_stranger = strncmp(kw_op_name(c->op), "aten::", strlen("aten::")) != 0;
    return c->n_results > 1 && is_stranger;
}

void kw_check_results(kw_call *c) {
    const kw_schema *schema = kw_op_schema(c->op);
    for (int i = 0; i < c->n_returned && i < c->n_results && kw_ok(&c->scope); i++) {
        const kw_param *wanted = &schema->results[i];
        kw_value given = c->results[i];
        if (wanted->tag != KW_TAG_TENSOR || given.tag == (wanted->list_depth ? KW_TAG_TENSORS : KW_TAG_TENSOR))
            continue;
        bool fits = given.tag == KW_TAG_NONE ? wanted->optional || (!wanted->list_depth && may_leave_out(c, i))
                                             : given.tag == KW_TAG_LIST && wanted->list_depth;
        (void)KW_CHECK(&c->scope, fits, "a hook or kernel gave %s for result %d, which must be %s",
                       kw_value_text(&c->scope, given), i, wanted->type);
    }
}
