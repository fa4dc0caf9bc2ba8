/* Keyway's graphs, for torch.compile and the collectives. _graph.py builds them, and spells their values. */
#include "shim.h"

namespace keyway {
namespace {

/* Reads values that are spelled as a kind and a text: "list", "2", "ref", "0", "float", "0x1.8p+0". */
class Words {
  public:
    Words(Scope &scope, const std::vector<std::string> &all) : s(scope), words(all) {
    }

    kw_value value() {
        const std::string &kind = words.at(next++), &text = words.at(next++);
        if (kind == "none") return kw_none();
        if (kind == "ref") return kw_ref(std::stoll(text));
        if (kind == "bool") return kw_bool(text == "True");
        if (kind == "int") return kw_int(std::stoll(text));
        if (kind == "float") return kw_float(std::strtod(text.c_str(), nullptr));
        if (kind == "str") return kw_string_value(text.c_str());
        if (kind == "device") return kw_device_value(to_keyway(c10::Device(text)));
        if (kind == "dtype") return kw_parse_enum(&s, KW_TAG_DTYPE, text.c_str());
        if (kind == "layout") return kw_parse_enum(&s, KW_TAG_LAYOUT, text.c_str());
        if (kind == "memory_format") return kw_parse_enum(&s, KW_TAG_MEMORY_FORMAT, text.c_str());
        TORCH_CHECK_NOT_IMPLEMENTED(kind == "list", "a Keyway graph cannot hold the ", kind, " ", text);
        int64_t n = std::stoll(text);
        auto *items = static_cast<kw_value *>(s.checked(kw_alloc(&s, n, sizeof(kw_value))));
        for (int64_t i = 0; i < n; i++) items[i] = value();
        return kw_list_value({items, n});
    }

    kw_values list() {
        kw_value read = value();
        return {read.list, read.n};
    }

  private:
    Scope &s;
    const std::vector<std::string> &words;
    size_t next = 0;
};

/* `words` spell the arguments of each node in turn, and then the outputs. The caller owns the handle.
 * PyTorch may change a weight unseen, so none counts as one. */
int64_t build_graph(int64_t n_inputs, const std::vector<std::string> &ops, const std::vector<int64_t> &n_results,
                    const std::vector<std::string> &words) {
    Scope s;
    Words reader(s, words);
    kw_graph *graph = kw_graph_new(&s);
    for (int64_t i = 0; i < n_inputs; i++) kw_graph_add_input(&s, graph);
    for (size_t i = 0; i < ops.size(); i++) {
        const kw_op *op = kw_find_op(&s, ops[i].c_str());
        kw_graph_add_node(&s, graph, op, reader.list(), nullptr, n_results.at(i));
    }
    kw_graph_finish(&s, graph, reader.list());
    return reinterpret_cast<int64_t>(kw_object_retain(s.checked(kw_compile(&s, graph, 0))));
}

void free_graph(int64_t handle) {
    kw_object_release(reinterpret_cast<kw_program *>(handle));
}

void run_graph(const c10::OperatorHandle &, torch::jit::Stack *stack) {
    c10::IValue inputs = torch::jit::pop(*stack);
    int64_t n_calls = torch::jit::pop(*stack).toInt();
    auto *program = reinterpret_cast<kw_program *>(torch::jit::pop(*stack).toInt());
    unshare(inputs);
    Crossing s;
    kw_value lent = s.lend(inputs);
    Activity activity("compiled graph");
    kw_values outputs = s.checked(kw_program_run(&s, program, {lent.list, lent.n}));
    calls_served += n_calls;
    c10::impl::GenericList taken(c10::AnyType::get());
    for (int64_t i = 0; i < outputs.n; i++) taken.push_back(s.take(outputs.at[i], c10::AnyType::get()));
    stack->emplace_back(std::move(taken));
}

} // namespace

void define_graph_operators(torch::Library &library) {
    library.def("build_graph", build_graph);
    library.def("free_graph", free_graph);
    library.def("run_graph(int handle, int n_calls, Any[] inputs) -> Any[]", boxed<run_graph>());
}

} // namespace keyway
