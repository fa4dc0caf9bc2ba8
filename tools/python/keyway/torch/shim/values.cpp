/* Arguments, results and errors as they cross. Both libraries number dtypes, layouts and memory formats alike. */
#include "shim.h"

namespace keyway {
namespace {

kw_key key_named(const char *name) {
    Scope s;
    return s.checked(kw_find_key(&s, name));
}

kw_key conjugate_key() {
    static const kw_key key = key_named("Conjugate");
    return key;
}

kw_key negative_key() {
    static const kw_key key = key_named("Negative");
    return key;
}

kw_ints ints_of(c10::IntArrayRef ints) {
    return {ints.data(), static_cast<int64_t>(ints.size())};
}

/* `first_byte` is where PyTorch's storage starts in Keyway's. */
void set_geometry(c10::TensorImpl *theirs, const kw_tensor *ours, int64_t first_byte) {
    c10::IntArrayRef sizes(ours->sizes, ours->dim), strides(ours->strides, ours->dim);
    theirs->set_sizes_and_strides(sizes, strides, ours->offset - first_byte / static_cast<int64_t>(theirs->itemsize()));
}

/* Keyway has no symbolic sizes, so Dynamo is told that the graph holds for these alone. */
kw_tensor *meta_like(kw_scope *s, const at::Tensor &tensor, kw_dtype dtype) {
    at::DimVector sizes, strides;
    for (const c10::SymInt &size : tensor.sym_sizes()) sizes.push_back(size.guard_int(__FILE__, __LINE__));
    for (const c10::SymInt &stride : tensor.sym_strides()) strides.push_back(stride.guard_int(__FILE__, __LINE__));
    return kw_tensor_new(s, meta_device(), dtype, ints_of(sizes), strides.data());
}

} // namespace

void Scope::raise() const {
    std::string message = kw_error_message(this);
    kw_status kind = kw_error_kind(this);
    if (kind == KW_OUT_OF_MEMORY) count_failed_allocation();
    /* Libraries that retry with a smaller batch look for these words. */
    TORCH_CHECK_WITH(OutOfMemoryError, kind != KW_OUT_OF_MEMORY, device_type, " out of memory. ", message);
    TORCH_CHECK_INDEX(kind != KW_INVALID || message.find(" is out of range") == std::string::npos, message);
    TORCH_CHECK_NOT_IMPLEMENTED(kind != KW_UNSUPPORTED, message);
    TORCH_CHECK(false, message);
}

kw_device meta_device() {
    static const kw_key key = key_named("Meta");
    return {key, 0};
}

kw_dtype to_keyway(c10::ScalarType theirs) {
    auto dtype = static_cast<kw_dtype>(theirs);
    TORCH_CHECK_NOT_IMPLEMENTED(kw_dtype_exists(dtype), "Keyway has no dtype ", theirs);
    return dtype;
}

/* PyTorch's own autograd and autocast have already run. Writes must still move a storage's version on. */
Crossing::Crossing() {
    static const kw_key write_counter = key_named("ADInplaceOrView");
    kw_below_layers(this);
    kw_exclude(this, write_counter, false);
    kw_set_default_dtype(this, to_keyway(c10::get_default_dtype_as_scalartype()));
    use_current_streams(this);
}

kw_tensor *Crossing::view_of(const at::Tensor &tensor, Place *place) {
    kw_dtype dtype = to_keyway(tensor.scalar_type());
    TORCH_CHECK_NOT_IMPLEMENTED(tensor.layout() == at::kStrided, "a tensor of the layout ", tensor.layout(),
                                " cannot be used with one on ", device_type);
    if (tensor.unsafeGetTensorImpl()->is_wrapped_number()) {
        return kw_number(this, kw_load_element(this, dtype, tensor.const_data_ptr()));
    }
    if (tensor.is_meta()) return meta_like(this, tensor, dtype);
    *place = to_keyway(this, tensor.storage());
    int64_t offset = tensor.storage_offset();
    if (place->offset) {
        TORCH_CHECK(place->offset % tensor.element_size() == 0, "a slice that starts at byte ", place->offset,
                    " of its storage cannot hold ", tensor.scalar_type(), " on ", device_type);
        offset += place->offset / tensor.element_size();
    }
    return kw_tensor_on(this, place->storage, dtype, ints_of(tensor.sizes()), tensor.strides().data(), offset);
}

kw_tensor *Crossing::lend(const at::Tensor &tensor) {
    if (!tensor.defined()) return nullptr;
    if (tensor._is_zerotensor()) return lend(at::zeros(tensor.sizes(), tensor.options()));
    Place place = {};
    kw_tensor *ours = checked(view_of(tensor, &place));
    if (tensor.is_conj()) kw_tensor_set_key(this, ours, conjugate_key(), true);
    if (tensor.is_neg()) kw_tensor_set_key(this, ours, negative_key(), true);
    crossed.push_back({ours, tensor, place});
    return ours;
}

/* Enumerations and lists cross untyped, for kw_bind to fit to the schema. */
kw_value Crossing::lend(const c10::IValue &value) {
    if (value.isTensor()) return kw_tensor_value(lend(value.toTensor()));
    if (value.isNone()) return kw_none();
    if (value.isInt()) return kw_int(value.toInt());
    if (value.isBool()) return kw_bool(value.toBool());
    if (value.isDouble()) return kw_float(value.toDouble());
    if (value.isSymInt()) return kw_int(value.toSymInt().guard_int(__FILE__, __LINE__));
    if (value.isString()) return kw_string_value(value.toStringRef().c_str());
    if (value.isDevice()) return kw_device_value(to_keyway(value.toDevice()));
    if (value.isGenerator()) return kw_object_value(to_keyway(value.toGenerator()));
    if (value.isComplexDouble()) {
        const double parts[] = {value.toComplexDouble().real(), value.toComplexDouble().imag()};
        return kw_hold(this, kw_complex_value(parts));
    }
    TORCH_CHECK_NOT_IMPLEMENTED(value.isList(), "Keyway takes no argument of the type ", value.tagKind());
    c10::ArrayRef<c10::IValue> list = value.toListRef();
    auto *items = static_cast<kw_value *>(checked(kw_alloc(this, list.size(), sizeof(kw_value))));
    for (size_t i = 0; i < list.size(); i++) items[i] = lend(list[i]);
    return kw_list_value({items, static_cast<int64_t>(list.size())});
}

const Crossing::Twins *Crossing::owner_of(const kw_storage *storage) const {
    auto found = std::ranges::find(crossed, storage, [](const Twins &twins) { return twins.ours->storage; });
    return found == crossed.end() ? nullptr : found;
}

at::Tensor Crossing::take(kw_tensor *tensor) {
    if (!tensor) return {};
    for (const Twins &twins : crossed) {
        if (twins.ours == tensor) return twins.theirs;
    }
    TORCH_CHECK_NOT_IMPLEMENTED(tensor->layout == KW_STRIDED, "only a strided result can pass to PyTorch");
    auto dtype = c10::scalarTypeToTypeMeta(static_cast<c10::ScalarType>(tensor->dtype));
    if (tensor->device.key == meta_device().key) {
        c10::IntArrayRef sizes(tensor->sizes, tensor->dim), strides(tensor->strides, tensor->dim);
        return at::empty_strided(sizes, strides, at::device(at::kMeta).dtype(dtype));
    }
    const Twins *owner = owner_of(tensor->storage);
    Place place = owner ? owner->place : Place{};
    c10::Storage storage = owner ? owner->theirs.storage() : to_pytorch(tensor->storage);
    c10::DispatchKeySet keys(storage.device().is_cpu() ? c10::DispatchKey::CPU : c10::DispatchKey::PrivateUse1);
    at::Tensor theirs = at::detail::make_tensor<c10::TensorImpl>(std::move(storage), keys, dtype);
    set_geometry(theirs.unsafeGetTensorImpl(), tensor, place.offset);
    if (kw_keyset_has(tensor->keys, conjugate_key())) theirs._set_conj(true);
    if (kw_keyset_has(tensor->keys, negative_key())) theirs._set_neg(true);
    crossed.push_back({tensor, theirs, place});
    return theirs;
}

c10::IValue Crossing::take(kw_value value, const c10::TypePtr &type) {
    switch (value.tag) {
    case KW_TAG_TENSOR: return take(value.tensor);
    case KW_TAG_NONE: return type->kind() == c10::TypeKind::TensorType ? c10::IValue(at::Tensor()) : c10::IValue();
    case KW_TAG_BOOL: return value.i != 0;
    case KW_TAG_INT:
    case KW_TAG_DTYPE: return value.i;
    case KW_TAG_FLOAT: return value.f;
    case KW_TAG_COMPLEX: return c10::complex<double>(value.floats[0], value.floats[1]);
    case KW_TAG_STRING: return value.string;
    case KW_TAG_INTS: return c10::IntArrayRef(value.ints, value.n);
    case KW_TAG_FLOATS: return c10::ArrayRef<double>(value.floats, value.n);
    case KW_TAG_TENSORS: {
        c10::List<at::Tensor> tensors;
        for (uint32_t i = 0; i < value.n; i++) tensors.push_back(take(value.tensors[i]));
        return tensors;
    }
    default: TORCH_CHECK_NOT_IMPLEMENTED(false, "the result ", kw_value_text(this, value), " cannot pass to PyTorch");
    }
}

void Crossing::take_back(kw_value written) {
    for (int64_t i = 0; i < kw_tensor_count(written); i++) {
        kw_tensor *ours = kw_tensor_at(written, i);
        if (!ours || ours->device.key == meta_device().key) continue;
        at::Tensor theirs = take(ours);
        Place place = std::ranges::find(crossed, ours, &Twins::ours)->place;
        if (!place.is_borrowed) catch_up(theirs.storage(), ours->storage);
        bool is_same = theirs.sizes().equals({ours->sizes, static_cast<size_t>(ours->dim)});
        if (!is_same) set_geometry(theirs.unsafeGetTensorImpl(), ours, place.offset);
    }
}

} // namespace keyway
