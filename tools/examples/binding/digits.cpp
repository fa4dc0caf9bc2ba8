// Reads the digits from C++: digits MODEL.pt2 INPUTS.safetensors
#include <iostream>
#include <keyway/ffi.h>
#include <keyway/keyway.h>
#include <memory>

int main(int argc, char **argv) {
    if (argc != 3) return std::cerr << "usage: digits MODEL.pt2 INPUTS.safetensors\n", 2;
    std::unique_ptr<kw_scope, decltype(&kw_scope_free)> scope(kw_scope_new(), kw_scope_free);
    kw_scope *s = scope.get();
    kw_start(s, nullptr);
    kw_model *model = kw_model_load(s, argv[1], KW_NO_DEVICE);
    kw_dict outputs = kw_model_run(s, model, kw_read_tensors(s, argv[2]));
    kw_tensor *digits = kw_to_host(s, kw_dict_get(s, outputs, "output_1"));
    if (!kw_ok(s)) return std::cerr << kw_error_message(s) << '\n', 1;
    const auto *read = static_cast<const int64_t *>(kw_data(digits));
    for (int64_t i = 0; i < digits->numel; i++) std::cout << read[i] << (i + 1 < digits->numel ? ' ' : '\n');
}
