/* Reading a struct that starts with `struct_size`, from a caller that was built against any minor version. */
#pragma once

#include <keyway/base.h>
#include <stdalign.h>
#include <string.h>

static inline void read_sized(void *to, size_t size, const void *from, size_t first_size) {
    memset(to, 0, size);
    if (!from) return;
    size_t given = *(const size_t *)from ?: first_size;
    memcpy(to, from, given < size ? given : size);
    *(size_t *)to = size;
}

/* The size that the struct would have if it ended with `field`. */
#define SIZE_THROUGH(type, field)                                                                                      \
    ((offsetof(type, field) + sizeof(((type *)0)->field) + alignof(type) - 1) & -alignof(type))

/* Copies `*from`, which may be NULL, to the struct `to`. What the caller's lacks is zero, and what it has beyond is
 * ignored. `field` is the last one of the first minor version, whose size a struct_size of 0 stands for. */
#define READ_SIZED(to, from, field)                                                                                    \
    do {                                                                                                               \
        _Static_assert(KW_ABI_MINOR > 0 || SIZE_THROUGH(__typeof__(to), field) == sizeof(to), "name the last field");  \
        read_sized(&(to), sizeof(to), from, SIZE_THROUGH(__typeof__(to), field));                                      \
    } while (0)
