/* Starting on a real device, with no fallback unless the settings allow it. */
#pragma once

#include "support.h"

/* `settings` are lines of the backend's section. The test is skipped where there is no device. */
static inline kw_device start_device(const char *backend, const char *settings) {
    open_scope();
    start_with_config(kw_format(s, "[runtime]\nfallback = error\n[%s]\n%s\n", backend, settings));
    EXPECT_OK();
    kw_device device = kw_parse_device(s, kw_format(s, "%s:0", backend));
    if (kw_device_count(device.key) == 0) cr_skip_test("there is no %s device", backend);
    return device;
}

static inline kw_device start_opencl(const char *settings) {
    return start_device("opencl", settings);
}

static inline kw_tensor *sent_to(kw_device device, kw_tensor *t) {
    return kw_copy_(s, kw_tensor_new(s, device, t->dtype, kw_sizes(t), NULL), t);
}
