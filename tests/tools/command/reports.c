#include "program.h"

#include <string.h>

TestSuite(reports, .init = open_scope, .fini = close_scope);

Test(reports, plugins_says_what_is_loaded_and_from_where) {
    EXPECT_FIELDS(reported("plugins", "plugins", "name", "gadget"), "{'status': 'loaded', 'reason': null}");
    const char *text = output_of(kw_format(s, "plugins %s", configured("")), "");
    EXPECT_TEXT(text, "gadget.so", "keyway.conf", "Directories searched");
}

Test(reports, keys_are_in_order_of_priority) {
    json_t *watch = reported("keys", "keys", "name", "Watch"), *tracer = reported("keys", "keys", "name", "Tracer");
    EXPECT_FIELDS(watch, "{'kind': 'layer', 'plugin': 'gadget', 'disabled_by': null}");
    cr_expect_eq(json_integer_value(json_object_get(watch, "priority")) + 1,
                 json_integer_value(json_object_get(tracer, "priority")));
}

Test(reports, keys_hides_unclaimed_backends_and_names_the_setting_that_disables) {
    const char *text = output_of(kw_format(s, "keys %s", configured("[keys]\ndisable = Watch\n")), "");
    EXPECT_TEXT(text, "MTIA", "keyway.conf:2");
    cr_expect_null(strstr(text, "Vulkan"));
    EXPECT_TEXT(output_of("keys --all", ""), "Vulkan");
}

Test(reports, devices_gives_a_count_or_a_reason) {
    EXPECT_FIELDS(reported("devices", "devices", "name", "gadget"),
                  "{'key': 'MTIA', 'count': 2, 'default': false, 'reason': null}");
    EXPECT_FIELDS(reported("devices", "devices", "name", "absent"), "{'count': 0}");
    EXPECT_TEXT(output_of("devices", ""), "the cable is unplugged");
}

Test(reports, ops_gives_coverage_by_key) {
    EXPECT_FIELDS(reported("ops --keys MTIA,cpu,Watch", "operators", "name", "gadget::same"),
                  "{'schema': 'gadget::same(Tensor(a) self) -> Tensor(a)', 'tags': ['test', 'shiny'],"
                  "'coverage': {'MTIA': 'native', 'CPU': 'composite', 'Watch': 'fallback'}}");
    EXPECT_TEXT(output_of("ops GADGET::", ""), "6 operators", "MTIA: 4 composite, 1 missing, 1 native");
    EXPECT_TEXT(output_of("ops echo.\\*s", ""), "gadget::echo.lists", "gadget::echo.options", "2 operators");
}

Test(reports, resolve_starts_afresh_on_each_line_and_ignores_fallbacks) {
    const char *output = output_of("resolve --json -", "{'registered': ['CPU', 'XLA']}\n"
                                                       "{'registered': ['CompositeImplicitAutograd', 'SparseCPU']}");
    json_t *second = json_object_get(parse(strchr(output, '\n')), "table");
    EXPECT_TEXT(output, "\"XLA\":\"XLA\"");
    EXPECT_FIELDS(second, "{'XLA': 'CompositeImplicitAutograd', 'SparseCPU': 'SparseCPU', 'Watch': null,"
                          "'AutogradOther': 'ambiguous'}");
}

Test(reports, resolve_refuses_bad_registrations) {
    EXPECT_TEXT(output_of("resolve -", "{'registered': ['CUDO']}"), "\"error\"", "CUDA");
    EXPECT_TEXT(output_of("resolve -", "{'registered': ['CPU', 'CPU']}"), "\"error\"", "CPU");
}

Test(reports, explain_gives_each_hop_and_what_it_shadows) {
    const char *call = "explain gadget::same --keys MTIA,Watch";
    EXPECT_FIELDS(reported(call, "hops", "key", "Watch"),
                  "{'winner': 'the Watch fallback (gadget)', 'then': 'may redispatch'}");
    EXPECT_FIELDS(reported(call, "hops", "key", "MTIA"),
                  "{'winner': 'the MTIA kernel (gadget)', 'why': 'it is registered for MTIA itself', "
                  "'then': 'computes', 'shadows': ['the CompositeExplicitAutograd kernel (gadget)']}");
    EXPECT_FIELDS(reported("explain gadget::make --keys MTIA", "hops", "key", "MTIA"), "{'then': 'fails'}");
    EXPECT_TEXT(output_of(call, ""), "Key set {MTIA, ADInplaceOrView, Watch}", "1. Watch", "2. ADInplaceOrView",
                "3. MTIA");
}

Test(reports, explain_says_what_put_each_key_in_or_took_it_out) {
    static const struct {
        const char *call, *by, *want;
    } rows[] = {
        {"same --arg self=Vulkan,inference", "the argument self", "{'key': 'Vulkan', 'change': 'added'}"},
        {"same --arg self=inference,Watch", "the argument self", "{'key': 'Watch', 'change': 'added'}"},
        {"same --keys CPU --include Watch", "--include Watch", "{'key': 'Watch', 'change': 'added'}"},
        {"same --keys CPU,Watch --exclude Watch", "--exclude Watch", "{'key': 'Watch', 'change': 'removed'}"},
        {"same --keys CPU,AutogradCPU --guard inference", "--guard inference",
         "{'key': 'AutogradCPU', 'change': 'removed'}"},
        {"make", "the default device", "{'key': 'CPU', 'change': 'added'}"},
        {"make --arg device=gadget", "the argument device", "{'key': 'MTIA', 'change': 'added'}"},
    };
    for (int64_t i = 0; i < KW_COUNT(rows); i++) {
        const char *arguments = kw_format(s, "explain gadget::%s", rows[i].call);
        EXPECT_FIELDS(reported(arguments, "changes", "by", rows[i].by), rows[i].want);
    }
}

Test(reports, explain_assumes_the_aten_namespace) {
    EXPECT_TEXT(output_of("explain add.Tensor", ""), "aten::add.Tensor(Tensor self", "computes");
}

Test(reports, bench_prints_a_time_for_each_name) {
    const char *line = output_of("bench calls --callers 2 --operators 10", "");
    kw_names names = KW_NAMES("register\t", "noop\t", "noop_3_layers\t", "empty\t", "view\t", "add_1\t", "add_meta\t");
    for (int64_t i = 0; i < names.n; i++) {
        cr_assert(strstr(line, names.at[i]) == line, "expected %s, got %s", names.at[i], line);
        char *end;
        cr_expect_gt(strtod(line + strlen(names.at[i]), &end), 0);
        cr_assert_eq(*end, '\n');
        line = end + 1;
    }
}
