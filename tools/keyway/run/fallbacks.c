/* The report of what ran on the CPU in place of the device, which says what kernel to write next. */
#include "io/printable.h"
#include "report.h"
#include "run.h"

#include <keyway/op.h>
#include <keyway/usage.h>
#include <string.h>

enum { MAX_ROWS = 15, MAX_EXAMPLE = 60 };

static json_t *fallback_row(kw_scope *s, const kw_fallback_info *info, double total) {
    const char *time = kw_format(s, "%.3f", info->milliseconds);
    const char *share = kw_format(s, "%.0f%%", 100 * info->milliseconds / total);
    const char *copied = kw_format(s, "%.1f", (double)info->bytes_copied / 1024);
    const char *example =
        kw_format(s, "%.*s%s", MAX_EXAMPLE, info->example, strlen(info->example) > MAX_EXAMPLE ? "..." : "");
    return json_pack("{ss sI ss ss ss ss?}", "operator", kw_op_name(info->op), "calls", (json_int_t)info->n_calls, "ms",
                     time, "share", share, "KiB copied", copied, "first arguments", printable(s, example));
}

void print_fallbacks(kw_scope *s, kw_device device) {
    const kw_fallback_info *const *ranked;
    int64_t n = kw_fallbacks(s, device.key, &ranked);
    if (n == 0) return;
    double total = 0;
    for (int64_t i = 0; i < n; i++) total += ranked[i]->milliseconds;
    json_t *rows = adopt_json(s, json_array());
    for (int64_t i = 0; i < n && i < MAX_ROWS; i++) add_item(s, rows, fallback_row(s, ranked[i], total));
    printf(
        "\nOperators that ran on the CPU in place of %s, for %.3f ms in all. The first is the kernel to write next.\n",
        kw_device_text(s, device), total);
    print_table(s, rows, KW_NAMES("operator", "calls", "ms", "share", "KiB copied", "first arguments"));
    if (n > MAX_ROWS) printf("And %" PRId64 " more.\n", n - MAX_ROWS);
}
