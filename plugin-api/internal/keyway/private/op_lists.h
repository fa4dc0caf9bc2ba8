/* Lists of ATen's operators in one string. The build fails if a list has a name that no schema has. */
#pragma once

#include <keyway/op.h>
#include <string.h>

/* The names are separated by spaces. One with no overload stands for every overload. */
#define ATEN_OPS(names) "aten:: " names

static inline bool is_listed(const kw_op *op, const char *ops) {
    const size_t prefix = strlen("aten::");
    const char *name = kw_op_name(op) + prefix;
    if (strncmp(kw_op_name(op), ops, prefix) != 0) return false;
    for (const char *word = ops + prefix; *word++ == ' ';) {
        size_t n = strcspn(word, " ");
        if (strncmp(word, name, n) == 0 && (name[n] == '\0' || name[n] == '.')) return true;
        word += n;
    }
    return false;
}
