#include "narrowing.h"

#include <keyway/ops.h>
#include <keyway/shapes.h>

/* It takes input_ids, and then the position of the first or of each. */
static bool is_decoder(const kw_model *model, kw_dict given) {
    const kw_input *inputs = model->inputs;
    return model->n_inputs == 2 && given.n == 1 && strcmp(inputs[0].name, "input_ids") == 0 && inputs[0].sizes.n == 2 &&
           (inputs[1].is_integer || (inputs[1].sizes.n == 1 && inputs[1].dtype == KW_INT64));
}

/* 0 for an input that every batch has whole. */
static int64_t rows_of(const kw_input *input) {
    return input->is_integer || input->sizes.n == 0 ? 0 : input->sizes.at[0];
}

samples read_samples(kw_scope *s, const kw_model *model, kw_dict given) {
    samples all = {model, kw_alloc(s, model->n_inputs + 1, sizeof *all.tensors), 0, is_decoder(model, given), 1};
    (void)KW_CHECK(s, all.is_decoder || given.n == model->n_inputs,
                   "the model takes %" PRId64 " inputs, but the calibration has %" PRId64, model->n_inputs, given.n);
    for (int64_t i = 0; i < given.n && kw_ok(s); i++) {
        const kw_input *input = &model->inputs[i];
        kw_tensor *t = all.tensors[i] = given.at[i].name ? kw_dict_get(s, given, input->name) : given.at[i].tensor;
        int64_t rows = rows_of(input),
                n_batches = rows && t->dim ? (t->sizes[0] + (input->is_dynamic ? rows - 1 : 0)) / rows : 0;
        if (rows == 0) continue;
        all.n_batches = all.n_batches ?: n_batches;
        (void)KW_CHECK(s, n_batches > 0 && n_batches == all.n_batches && (input->is_dynamic || t->sizes[0] % rows == 0),
                       "the input \"%s\" is %s, but must be whole batches of %s, as many as any other input has",
                       input->name, kw_tensor_text(s, t), input->text);
    }
    all.n_batches = all.n_batches ?: 1;
    if (!all.is_decoder || !kw_ok(s)) return all;
    const kw_tensor *ids = all.tensors[0];
    all.length = ids->dim == 2 ? ids->sizes[1] / tokens_a_step(&all, 1) * tokens_a_step(&all, 1) : 0;
    (void)KW_CHECK(s, all.length > 0, "input_ids must have a text in each row, but is %s", kw_tensor_text(s, ids));
    return all;
}

int64_t tokens_a_step(const samples *all, int64_t wanted) {
    const kw_input *ids = &all->model->inputs[0];
    return !all->is_decoder ? 1 : ids->is_dynamic ? wanted : ids->sizes.at[1];
}

kw_dict sample_inputs(kw_scope *s, const samples *all, int64_t batch, int64_t first, int64_t n, int64_t position) {
    const kw_model *model = all->model;
    kw_named_tensor *inputs = kw_alloc(s, model->n_inputs + 1, sizeof *inputs);
    for (int64_t i = 0; i < model->n_inputs && kw_ok(s); i++) {
        int64_t rows = rows_of(&model->inputs[i]);
        kw_tensor *t = all->tensors[i];
        if (t && rows > 0) {
            int64_t end = (batch + 1) * rows;
            if (all->has_equal_batches && batch > 0 && end > t->sizes[0]) end = t->sizes[0];
            t = kw_slice_ex(s, t, 0, kw_int(end - rows), kw_int(end), 1);
        }
        if (t && all->is_decoder) t = kw_slice_ex(s, t, 1, kw_int(first), kw_int(first + n), 1);
        if (!t) t = kw_arange_start(s, kw_int(position), kw_int(position + kw_size(s, inputs[0].tensor, 1)));
        if (!all->tensors[i] && model->inputs[i].is_integer) t = kw_select(s, t, 0, 0);
        inputs[i] = (kw_named_tensor){model->inputs[i].name, kw_clone_ex(s, t, KW_CONTIGUOUS_FORMAT)};
    }
    return (kw_dict){inputs, kw_ok(s) ? model->n_inputs : 0};
}
