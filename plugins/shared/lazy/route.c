#include "route.h"

kw_choice lazy_route(const kw_op *op, kw_choice resolving) {
    const kw_schema *schema = kw_op_schema(op);
    const kw_rules *rules = kw_op_rules(op);
    /* Falling through would reach a backend's fused kernel for the operator, which reads memory as it is. */
    if (rules && rules->decomposition && kw_op_has_tag(op, "implicit")) {
        return (kw_choice){kw_decompose, .label = "decomposed"};
    }
    bool is_metadata = schema->is_view || kw_op_has_tag(op, "inplace_view") || (rules && rules->metadata_only);
    bool is_factory = kw_op_has_tag(op, "factory") && !schema->writes;
    return is_metadata || is_factory ? (kw_choice){kw_fallthrough} : resolving;
}
