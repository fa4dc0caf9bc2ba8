/* torch.ops._keyway: what the Python side calls. Loading the shim defines these, and takes no key until `attach`. */
#include "shim.h"

namespace keyway {
namespace {

/* Starts Keyway, and lists the names of its devices other than the host and Meta. It starts no driver. */
std::vector<std::string> start() {
    Scope s;
    kw_start(&s, nullptr);
    std::vector<std::string> names;
    const kw_key *keys;
    for (int64_t i = 0, n = kw_keys(&s, &keys); i < n; i++) {
        const kw_key_info *info = s.checked(kw_describe_key(&s, keys[i]));
        bool is_device = info->backend == keys[i] && info->plugin && !info->disabled_by;
        if (is_device && keys[i] != kw_host_device().key && std::string_view(info->device) != "meta") {
            names.emplace_back(info->device);
        }
    }
    return s.checked(names);
}

void attach(const std::vector<std::string> &names) {
    Scope s;
    for (const std::string &name : names) backends.push_back(s.checked(kw_parse_device(&s, name.c_str())).key);
    register_devices();
    register_allocator();
    register_hooks();
    register_routes();
    register_layouts();
    register_autocast();
    register_profiler();
}

std::vector<std::string> device_names() {
    Scope s;
    std::vector<std::string> names;
    for (c10::DeviceIndex i = 0; i < device_count(); i++) {
        names.emplace_back(kw_device_text(&s, to_keyway(c10::Device(device_type, i))));
    }
    return names;
}

at::Generator default_generator(int64_t index) {
    return at::detail::getPrivateUse1Hooks().getDefaultGenerator(static_cast<c10::DeviceIndex>(index));
}

void seed_all(int64_t seed) {
    Scope s;
    kw_generator_seed(&s, nullptr, seed);
    s.check();
}

int64_t call_comparison(const std::string &name, const std::vector<std::string> &words) {
    Scope s;
    std::vector<kw_value> args;
    for (const std::string &word : words) args.push_back(kw_string_value(word.c_str()));
    const kw_op *op = kw_find_op(&s, ("_compare::" + name).c_str());
    kw_values results = s.checked(kw_invoke(&s, op, {args.data(), static_cast<int64_t>(args.size())}, nullptr));
    return results.n > 0 ? results.at->i : 0;
}

bool serves(const std::string &name) {
    return served_op(name) != nullptr;
}

bool vendor_serves(const std::string &name, int64_t index) {
    const kw_op *op = served_op(name);
    return op && has_own_kernel(op, to_keyway(c10::Device(device_type, static_cast<c10::DeviceIndex>(index))).key);
}

/* Calls that Keyway served; those among them that ran on its CPU backend; and those that ran on PyTorch's. */
std::tuple<int64_t, c10::Dict<std::string, int64_t>, c10::Dict<std::string, int64_t>> report() {
    Scope s;
    c10::Dict<std::string, int64_t> calls;
    const kw_fallback_info *const *rows;
    for (int64_t i = 0, n = kw_fallbacks(&s, 0, &rows); i < n; i++) {
        auto row = calls.insert(kw_op_name(rows[i]->op), 0).first;
        row->setValue(row->value() + rows[i]->n_calls);
    }
    return {calls_served.load(), s.checked(calls), pytorch_fallbacks()};
}

void reset_report() {
    calls_served = 0;
    kw_reset_fallbacks();
    reset_pytorch_fallbacks();
}

} // namespace
} // namespace keyway

TORCH_LIBRARY(_keyway, library) {
    library.def("start", keyway::start);
    library.def("attach", keyway::attach);
    library.def("device_names", keyway::device_names);
    library.def("default_generator", keyway::default_generator);
    library.def("seed_all", keyway::seed_all);
    library.def("compare", keyway::call_comparison);
    library.def("serves", keyway::serves);
    library.def("vendor_serves", keyway::vendor_serves);
    library.def("derivatives", keyway::bridged_derivatives);
    library.def("recognize_slices", keyway::recognize_slices);
    library.def("report", keyway::report);
    library.def("reset_report", keyway::reset_report);
    keyway::define_graph_operators(library);
}
