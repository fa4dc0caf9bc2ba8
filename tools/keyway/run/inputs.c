/* Where `keyway run` gets a model's inputs. */
#include "run.h"

#include <unistd.h>

/* A path may have "=" in it too, so a file that exists wins. */
const char *input_path(const char *option) {
    const char *name_end = option + strcspn(option, "=/");
    return *name_end != '=' || access(option, F_OK) == 0 ? option : name_end + 1;
}

static kw_dict read_option(kw_scope *s, const char *option) {
    const char *path = input_path(option);
    if (path == option) return kw_read_tensors(s, path);
    const char *name = kw_format(s, "%.*s", (int)(path - option - 1), option);
    kw_dict file = kw_read_tensors(s, path);
    kw_named_tensor *named = kw_alloc(s, 1, sizeof *named);
    if (!named) return (kw_dict){0};
    *named = (kw_named_tensor){name, file.n == 1 ? file.at[0].tensor : kw_dict_get(s, file, name)};
    kw_error_context(s, "%s", path);
    return (kw_dict){named, 1};
}

kw_dict read_inputs(kw_scope *s, kw_names options) {
    kw_dict *files = kw_alloc(s, options.n, sizeof *files);
    int64_t total = 0;
    for (int64_t i = 0; i < options.n && kw_ok(s); i++) {
        files[i] = read_option(s, options.at[i]);
        total += files[i].n;
    }
    kw_named_tensor *inputs = kw_alloc(s, total, sizeof *inputs);
    int64_t n = 0;
    for (int64_t i = 0; i < options.n && inputs; i++) {
        for (int64_t j = 0; j < files[i].n; j++) inputs[n++] = files[i].at[j];
    }
    return (kw_dict){inputs, n};
}

kw_dict stand_in_inputs(kw_scope *s, const kw_model *model) {
    kw_named_tensor *inputs = kw_alloc(s, model->n_inputs, sizeof *inputs);
    for (int64_t i = 0; i < model->n_inputs && kw_ok(s); i++) {
        const kw_input *input = &model->inputs[i];
        if (input->is_dynamic) return (kw_dict){0};
        inputs[i] = (kw_named_tensor){input->name, kw_tensor_new(s, model->device, input->dtype, input->sizes, NULL)};
    }
    return (kw_dict){inputs, kw_ok(s) ? model->n_inputs : 0};
}
