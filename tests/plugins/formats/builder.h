/* Writes .pt2 archives for the tests. JSON here has ' for ", and ` for '. A comma may end a list or an object, so
 * that each macro ends in one and a list is just its items side by side. */
#pragma once

#include "support.h"

#include <keyway/formats.h>

#define T(name) "{'as_tensor':{'name':'" name "'}},"
#define SYM(name) "{'as_sym_int':{'as_name':'" name "'}},"
#define INT(n) "{'as_int':" #n "},"
#define INTS(n) "{'as_ints':[" #n "]},"
#define FLOAT(x) "{'as_float':" #x "},"
#define BOOL(b) "{'as_bool':" #b "},"
#define NONE "{'as_none':true},"
#define EXPR(text) "{'as_expr':{'expr_str':'" text "','hint':{'as_int':2}}},"
#define SYMBOL(name) "Symbol(`" name "`, positive=True, integer=True)"
#define ARG(name, value) "{'name':'" name "','arg':" value "},"
#define NODE(target, args, results) "{'target':'" target "','inputs':[" args "],'outputs':[" results "]},"
#define ATEN(op, args, results) NODE("torch.ops.aten." op, args, results)
#define UNARY(op, a, result) ATEN(op, ARG("self", a), T(result))
#define HIGHER(op, args, results) NODE("torch.ops.higher_order." op, args, results)
#define UNNAMED(value) ARG("", value)
/* NOLINTBEGIN(bugprone-macro-parentheses): the operands are string literals to be joined. */
#define NO_GRAD(graph, operands, result)                                                                               \
    HIGHER("wrap_with_set_grad_enabled", UNNAMED(BOOL(false)) UNNAMED(graph) operands, T(result))
/* NOLINTEND(bugprone-macro-parentheses) */
#define BINARY(op, a, b, result) ATEN(op, ARG("self", a) ARG("other", b), T(result))
#define GRAPH(inputs, nodes, outputs)                                                                                  \
    "{'as_graph':{'graph':{'inputs':[" inputs "],'nodes':[" nodes "],'outputs':[" outputs "]}}},"

#define META(dtype, layout, sizes, strides, offset)                                                                    \
    "{'dtype':" #dtype ",'layout':" #layout ",'sizes':[" sizes "],'strides':[" strides                                 \
    "],'storage_offset':" INT(offset) "},"
#define FLOATS(sizes, strides, offset) META(7, 7, sizes, strides, offset)
#define PAIR FLOATS(INT(2), INT(1), 0)
#define WEIGHT(name, member, meta) "'" name "':{'path_name':'" member "','tensor_meta':" meta "},"

#define STATE(kind, name) "{'" kind "':{'arg':{'name':'" name "'},'" kind "_name':'" name "'}},"
#define INPUT(value) "{'user_input':{'arg':" value "}},"
#define OUTPUT(value) "{'user_output':{'arg':" value "}},"
#define MUTATION(kind, name, value) "{'" kind "_mutation':{'arg':{'name':'" value "'},'" kind "_name':'" name "'}},"

/* The containers of the arguments. These are JSON within a string of JSON. */
#define Q "\\'"
#define SPEC(type, context, children)                                                                                  \
    "{" Q "type" Q ":" type "," Q "context" Q ":" context "," Q "children_spec" Q ":[" children "]},"
#define LEAF SPEC("null", "null", "")
#define TUPLE(children) SPEC(Q "builtins.tuple" Q, "null", children)
#define DICT(keys, children) SPEC(Q "builtins.dict" Q, "[" keys "]", children)
#define KEY(name) Q name Q ","
/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are joined as strings. */
#define CALL_OF(names, positional, keywords)                                                                           \
    "'forward_arg_names':[" names "],'in_spec':'[1," TUPLE(TUPLE(positional) keywords) "]'"
/* NOLINTEND(bugprone-macro-parentheses) */

/* Replaces a member of the archive, adds it, or removes it if `text` is NULL. */
typedef struct member_edit {
    const char *name, *text;
} member_edit;

/* What is left NULL is that of y = x * w, where x has 2 elements, and w the first two of weight_0, which always
 * holds the floats 1 to 6. */
typedef struct program {
    const char *inputs, *outputs; /* Of the signature. */
    const char *nodes;
    const char *weights;
    const char *values; /* What tracing saw of the inputs. */
    const char *ranges, *guards;
    const char *call; /* The signature of `forward`, from CALL_OF. */
    const char *folder;
    bool deflated;
    member_edit edits[3];
} program;

const char *write_archive(const program *p);
kw_model *load_program(const program *p);

/* The n-th output, or the placeholder after a failure. */
kw_tensor *output(kw_dict outputs, int n);

/* A file's bytes, with a zero after them. */
char *file_bytes(const char *path, size_t *n);
