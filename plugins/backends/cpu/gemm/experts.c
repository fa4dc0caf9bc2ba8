/* Rows that each choose a matrix. Those of one choice are multiplied together, and no other matrix is read. */
#include "stage.h"
#include "weights.h"

#include <string.h>

enum { INPUT, WEIGHT, CHOICES, MAY_ABSTAIN };

/* The rows in the order of their choices. Those of choice e end at ends[e]. */
typedef struct routing {
    int64_t *rows, *ends;
    bool is_in_order;
} routing;

static routing route(kw_scope *s, const kw_tensor *choices, int64_t n_experts, bool may_abstain) {
    routing r = {kw_alloc(s, choices->numel, sizeof *r.rows), kw_alloc(s, n_experts + 2, sizeof *r.ends), true};
    int64_t *chosen = kw_alloc(s, choices->numel, sizeof *chosen);
    for (int64_t i = 0; i < choices->numel && kw_ok(s); i++) {
        int64_t e = ((const int64_t *)kw_data(choices))[i * choices->strides[0]], n = n_experts + may_abstain;
        if (KW_CHECK(s, e >= -n && e < n, "index %" PRId64 " is out of range for %" PRId64 " experts", e, n_experts))
            r.ends[(chosen[i] = e < 0 ? e + n : e) + 1]++;
    }
    for (int64_t e = 0; e < n_experts && kw_ok(s); e++) r.ends[e + 1] += r.ends[e];
    for (int64_t i = 0; i < choices->numel && kw_ok(s); i++) {
        r.is_in_order &= r.ends[chosen[i]] == i;
        r.rows[r.ends[chosen[i]]++] = i;
    }
    return r;
}

static void choose_matrix(cpu_product *p, const kw_tensor *weight, const cpu_codes *all, int64_t e) {
    const char *at = (const char *)kw_data(weight) + e * weight->strides[0] * kw_dtype_size(weight->dtype);
    p->b = (cpu_factor){at, weight->dtype, weight->strides[2], weight->strides[1]};
    if (!all->at) return;
    p->codes = *all;
    p->codes.at = cpu_codes_at(all, e * p->n, 0);
    p->codes.scales = all->scales ? all->scales + e * p->n / LOWBIT_PANEL * all->scale_panel : NULL;
    p->codes.steps.at = NULL;
}

static void experts(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    const kw_tensor *x = kw_arg_tensor(c, INPUT), *weight = cpu_weight_of(c);
    bool starts_panels = !cpu_has_codes(c) || cpu_size_back(weight, 2) % LOWBIT_PANEL == 0;
    if (!cpu_accept(c, cpu_is_fusable(x) && weight->numel > 0 && starts_panels)) return;
    int64_t m = x->sizes[0], n = weight->sizes[1], k = weight->sizes[2], first = 0;
    routing r = route(s, kw_arg_tensor(c, CHOICES), weight->sizes[0], kw_arg_bool(c, MAY_ABSTAIN));
    const kw_tensor *target = cpu_target(s, kw_result(c, 0), KW_FLOAT32, true);
    const float *rows = cpu_floats(s, x);
    float *a = r.is_in_order ? (float *)rows : cpu_temporary(s, m * k * sizeof *a);
    float *out = r.is_in_order ? kw_data(target) : cpu_temporary(s, m * n * sizeof *out);
    cpu_codes codes = cpu_has_codes(c) ? cpu_codes_of(c) : (cpu_codes){0};
    if (!kw_ok(s)) return;
    for (int64_t i = 0; i < m && !r.is_in_order; i++) memcpy(a + i * k, rows + r.rows[i] * k, k * sizeof *a);
    for (int64_t e = 0; e < weight->sizes[0]; first = r.ends[e++]) {
        cpu_product p = {r.ends[e] - first, n, k, {out + first * n, n, 1}, {a + first * k, k, 1}};
        choose_matrix(&p, weight, &codes, e);
        if (p.m > 0) cpu_multiply(s, 1, cpu_same_product, &p);
    }
    memset(out + first * n, 0, (m - first) * n * sizeof *out);
    for (int64_t i = 0; i < m && !r.is_in_order; i++)
        memcpy((float *)kw_data(target) + r.rows[i] * n, out + i * n, n * sizeof *out);
    cpu_assign(s, kw_result(c, 0), target);
}

CPU_KERNELS({"fused::experts", experts}, {"lowbit::experts", experts, &(const int){WEIGHT}});
