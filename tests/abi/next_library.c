/* What a later libkeyway adds. A plugin is linked against this, and then meets the real one. */
#include <keyway/base.h>

KW_API void kw_of_next_minor(void);

void kw_of_next_minor(void) {
}
