/* A dispatch mode that counts a model's floating-point operations in matrix products, convolutions and attention.
 * cc count_flops.c $(pkg-config --cflags --libs keyway) */
#include <keyway/formats.h>
#include <keyway/hooks.h>
#include <keyway/registry.h>
#include <stdio.h>
#include <string.h>

static int64_t flops;

/* The length of the dot product behind each element of the first result; 0 for any other operator. */
static int64_t dot_length(kw_call *c) {
    const char *op = kw_op_name(c->op);
    if (!strcmp(op, "aten::mm") || !strcmp(op, "aten::bmm")) return kw_size(&c->scope, kw_arg_tensor(c, 0), -1);
    if (!strcmp(op, "aten::addmm") || !strcmp(op, "aten::baddbmm")) return kw_size(&c->scope, kw_arg_tensor(c, 1), -1);
    if (!strcmp(op, "aten::convolution")) return kw_arg_tensor(c, 1)->numel / kw_arg_tensor(c, 1)->sizes[0];
    return 0;
}

static void count(kw_call *c) {
    const kw_rules *rules = kw_op_rules(c->op);
    int64_t length = dot_length(c);
    if (length == 0 && rules && rules->decomposition && !rules->lowering) {
        kw_hook_decompose(c); /* The mode sees the steps, such as the two products in attention. */
        return;
    }
    kw_hook_forward(c);
    if (length > 0) flops += 2 * length * kw_result(c, 0)->numel;
}

static const kw_mode counter = {sizeof counter, "FlopCounter", .dispatch = count};

int main(int argc, char **argv) {
    kw_scope scope = kw_scope_open(), *s = &scope;
    if (KW_CHECK(s, argc == 3, "usage: count_flops MODEL.pt2 INPUTS.safetensors")) {
        kw_start(s, NULL);
        kw_model *model = kw_model_load(s, argv[1], KW_NO_DEVICE);
        kw_dict inputs = kw_read_tensors(s, argv[2]);
        kw_push_mode(s, &counter, NULL);
        kw_model_run(s, model, inputs);
    }
    bool failed = !kw_ok(s);
    if (failed) fprintf(stderr, "%s\n", kw_error_message(s));
    if (!failed) printf("%" PRId64 " FLOPs\n", flops);
    kw_scope_close(s);
    return failed;
}
