/* The check of a plugin's file before dlopen. */
#include "fuzz.h"
#include "loader/loader.h"

void try_input(kw_scope *s, const uint8_t *data, size_t size) {
    check_elf_file(s, as_file(data, size));
}
