#include "fixture.h"

#include <string.h>

TestSuite(table, .init = start_fixture, .fini = close_scope);

static const kw_op *op_with_kernels(kw_names registered) {
    static int n;
    const char *name = kw_format(s, "my::f%d", n++);
    kw_define(s, kw_format(s, "%s(Tensor x) -> int", name), NULL);
    for (int64_t i = 0; i < registered.n; i++) kw_register_kernel(s, name, key(registered.at[i]), give_number);
    return kw_find_op(s, name);
}

/* The registration of the operator's own that serves a key: its name, "ambiguous" or "none". */
static const char *server(const kw_op *op, kw_key runtime_key) {
    const kw_entry_info *entry = kw_table_entry(s, op, runtime_key, 0);
    EXPECT_OK();
    if (entry->outcome == KW_ENTRY_AMBIGUOUS) return "ambiguous";
    return entry->outcome == KW_ENTRY_MISSING || entry->is_fallback ? "none" : kw_key_name(entry->registered_for);
}

static const char *const layouts[] = {"Sparse", "SparseCsr", "Quantized", "NestedTensor"};

Test(table, a_layout_alias_covers_its_layout_on_every_backend_and_nothing_else) {
    const kw_key *all;
    int64_t n = kw_keys(s, &all);
    for (int i = 0; i < KW_COUNT(layouts); i++) {
        const kw_op *op = op_with_kernels(KW_NAMES(layouts[i]));
        int covered = 0;
        for (int64_t k = 0; k < n; k++) {
            bool belongs = kw_key_on(key(layouts[i]), all[k]) == all[k];
            cr_expect_str_eq(server(op, all[k]), belongs ? layouts[i] : "none", "%s", kw_key_name(all[k]));
            covered += belongs;
        }
        cr_expect_geq(covered, 15);
    }
}

Test(table, a_layout_alias_yields_to_a_kernel_and_beats_the_composites) {
    for (int i = 0; i < KW_COUNT(layouts); i++) {
        const char *on_cpu = kw_format(s, "%sCPU", layouts[i]);
        const kw_op *op = op_with_kernels(KW_NAMES("CompositeImplicitAutograd", "CompositeExplicitAutograd",
                                                   "CompositeExplicitAutogradNonFunctional", layouts[i], on_cpu));
        cr_expect_str_eq(server(op, key(on_cpu)), on_cpu);
        cr_expect_str_eq(server(op, kw_key_on(key(layouts[i]), key("CUDA"))), layouts[i]);
        cr_expect_str_eq(server(op, key("CUDA")), "CompositeExplicitAutogradNonFunctional");
    }
}

Test(table, composite_and_autograd_aliases) {
    static const char implicit[] = "CompositeImplicitAutograd", explicit[] = "CompositeExplicitAutograd",
                      non_functional[] = "CompositeExplicitAutogradNonFunctional";
    static const struct {
        const char *registered[2], *asked, *want;
    } rows[] = {
        {{implicit, "Autograd"}, "AutogradCPU", implicit},
        {{implicit, "CPU"}, "AutogradCPU", "none"},
        {{implicit, "CPU"}, "AutogradCUDA", implicit},
        {{implicit, explicit}, "AutogradCPU", "none"},
        {{implicit, explicit}, "NestedTensorCPU", implicit},
        {{implicit, "SparseCUDA"}, "AutogradOther", "ambiguous"},
        {{implicit, "Quantized"}, "AutogradOther", "ambiguous"},
        {{implicit, "NestedTensor"}, "AutogradNestedTensor", "none"},
        {{implicit, "NestedTensor"}, "AutogradOther", implicit},
        {{non_functional, explicit}, "XLA", explicit},
        {{non_functional, explicit}, "SparseCPU", explicit},
        {{non_functional, explicit}, "SparseCsrCPU", non_functional},
        {{"Autograd", "AutogradXPU"}, "AutogradXPU", "AutogradXPU"},
        {{"Autograd", "CPU"}, "AutogradOther", "Autograd"},
        {{"Autocast", implicit}, "AutocastMPS", "Autocast"},
        {{"Autocast", implicit}, "Tracer", "none"},
    };
    for (int i = 0; i < KW_COUNT(rows); i++) {
        const kw_op *op = op_with_kernels((kw_names){rows[i].registered, 2});
        cr_expect_str_eq(server(op, key(rows[i].asked)), rows[i].want, "row %d", i);
    }
}

static kw_choice choose_tagged(const kw_op *op, kw_key runtime_key, const void *data) {
    (void)runtime_key;
    return (kw_choice){kw_op_property(op, "served") ? give_number : NULL, data, "chosen"};
}

Test(table, a_fallback_chooses_again_when_a_property_changes) {
    kw_register(s, &(kw_kernel_spec){.key = key("PrivateUse1"), .choose = choose_tagged, .data = NUMBER(5)});
    call_with("test::number", on_device("duo"));
    EXPECT_ERROR(KW_UNSUPPORTED, "no kernel");
    kw_register_property(s, "test::number", "served", "yes");
    cr_expect_eq(call_with("test::number", on_device("duo")).i, 5);
    kw_register_property(s, "test::number", "served", "again");
    EXPECT_ERROR(KW_INVALID, "already given");
}

Test(table, keys_have_names_and_sets_print_lowest_first) {
    cr_expect_eq(key("sparsecuda"), kw_key_on(key("Sparse"), key("AutogradCUDA")));
    kw_keyset set = kw_keyset_of(key("AutogradCUDA")) | kw_keyset_of(key("CUDA")) | kw_keyset_of(key("Conjugate"));
    cr_expect_str_eq(kw_keyset_text(s, set), "{CUDA, Conjugate, AutogradCUDA}");
    cr_expect_eq(kw_keyset_highest(set), key("AutogradCUDA"));
    cr_expect_eq(kw_keyset_highest(kw_keyset_below(set, key("Conjugate"))), key("CUDA"));
    key("SpraseCPU");
    EXPECT_ERROR(KW_INVALID, "the nearest is \"SparseCPU\"");
}

Test(table, claims_are_checked) {
    kw_claim_layer(s, "Late", NULL);
    EXPECT_ERROR(KW_INVALID, "comes too late");
    kw_claim_layer(s, "Upper", NULL);
    EXPECT_ERROR(KW_INVALID, "already claimed by the plugin \"test\"");
    kw_claim_layer(s, "CUDA", NULL);
    EXPECT_ERROR(KW_INVALID, "not a layer");
    kw_claim_layer(s, "two words", NULL);
    EXPECT_ERROR(KW_INVALID, "cannot name a key");
    kw_claim_backend(s, &(kw_backend){.name = "empty"});
    EXPECT_ERROR(KW_INVALID, "count, allocate, free and copy");
}
