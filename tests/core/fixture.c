#include "fixture.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

char visits[256];
int live_allocations;

static int32_t count_one(kw_scope *scope) {
    (void)scope;
    return 1;
}

static int32_t count_two(kw_scope *scope) {
    return 2 * count_one(scope);
}

static void *allocate(kw_scope *scope, int32_t index, size_t bytes) {
    (void)scope, (void)index;
    if (bytes > 1 << 20) return NULL;
    live_allocations++;
    return malloc(bytes);
}

static void free_memory(int32_t index, void *memory, size_t bytes) {
    (void)index, (void)bytes;
    live_allocations--;
    free(memory);
}

static void copy(kw_scope *scope, kw_place to, kw_place from, size_t bytes) {
    (void)scope;
    memmove((char *)to.memory + to.offset, (char *)from.memory + from.offset, bytes);
}

static void visit(kw_call *c) {
    const char *name = kw_key_name(kw_call_key(c));
    snprintf(strchr(visits, '\0'), 16, "%s ", name);
    if (kw_op_has_tag(c->op, "ordered")) kw_check_order(c);
    kw_redispatch(c);
}

static void init(kw_scope *scope) {
    kw_backend backend = {.name = "duo", .count = count_two, .allocate = allocate, .free = free_memory, .copy = copy};
    kw_claim_backend(scope, &backend);
    backend.name = "solo";
    backend.count = count_one;
    backend.dtypes = 1U << KW_FLOAT32;
    kw_claim_backend(scope, &backend);
    kw_key lower = kw_claim_layer(scope, "Lower", &(kw_layer){.below = "Upper", .must_be_above = "Upper"});
    kw_key upper = kw_claim_layer(scope, "Upper", &(kw_layer){.above = "Autocast"});
    kw_claim_layer(scope, "Bare", NULL);
    kw_register_fallback(scope, lower, visit);
    kw_register_fallback(scope, upper, visit);
    kw_define(scope, "test::number(Tensor x) -> int", NULL);
}

void start_fixture(void) {
    start_with_plugin(init);
}

void give_number(kw_call *c) {
    kw_return_value(c, kw_int(*(const int64_t *)c->data));
}

kw_registration *register_number(const char *op, const char *key_name, const int64_t *number, const char *overrides) {
    return kw_register(
        s, &(kw_kernel_spec){
               .op = op, .key = key(key_name), .kernel = give_number, .data = number, .overrides = overrides});
}

kw_value call_with(const char *op, const kw_tensor *t) {
    kw_values results = kw_invoke(s, kw_op_named(s, op), KW_VALUES(kw_tensor_value(t)), NULL);
    return results.n ? results.at[0] : kw_none();
}

kw_key key(const char *name) {
    return kw_find_key(s, name);
}

kw_tensor *on_device(const char *device) {
    return kw_tensor_new(s, kw_parse_device(s, device), KW_FLOAT32, KW_INTS(2), NULL);
}
