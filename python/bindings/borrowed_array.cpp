#include "python/bindings/borrowed_array.hpp"

#include <nanobind/typing.h>

#include <array>
#include <bit>
#include <string>
#include <vector>

#include "python/bindings/parts.hpp"

namespace structjit::python {
namespace {

using Code = nb::dlpack::dtype_code;
using nb::dlpack::dltensor;

/// The start of DLPack's C exchange table, version 1, which nanobind does not declare.
struct ExchangeTable {
  std::uint32_t major_version;
  std::uint32_t minor_version;
  std::array<void*, 4> not_used_here;
  int (*describe)(void* array, dltensor* description);
};

/// How to read one class of arrays, whose own `__dlpack__` is slow or synchronises.
struct Reader {
  nb::handle type;
  nb::handle make_capsule;  ///< None for CuPy's arrays, whose attributes are quicker to read.
  decltype(ExchangeTable::describe) describe = nullptr;
};

// The GIL guards it. Its references are kept until the process ends.
std::vector<Reader> readers;

void add_reader(nb::type_object type, nb::object make_capsule, nb::handle exchange) {
  Reader reader{type.release(), make_capsule.release()};
  constexpr const char* kCapsuleName = "dlpack_exchange_api";
  if (PyCapsule_IsValid(exchange.ptr(), kCapsuleName)) {
    const auto* table =
        static_cast<const ExchangeTable*>(PyCapsule_GetPointer(exchange.ptr(), kCapsuleName));
    if (table->major_version == 1) reader.describe = table->describe;
  }
  readers.push_back(reader);
}

const Reader* reader_for(nb::handle array) {
  const auto reader = std::ranges::find_if(readers, [&](const Reader& candidate) {
    return PyObject_TypeCheck(array.ptr(), reinterpret_cast<PyTypeObject*>(candidate.type.ptr()));
  });
  return reader == readers.end() ? nullptr : &*reader;
}

/// `capsule` receives whatever the description points into.
dltensor describe(nb::handle array, const Reader* reader, nb::ndarray<nb::ro>& capsule) {
  const bool known = reader != nullptr;
  if (known && reader->describe != nullptr) {
    dltensor description;
    if (reader->describe(array.ptr(), &description) != 0) throw nb::python_error();
    return description;
  }
  capsule = nb::cast<nb::ndarray<nb::ro>>(known ? reader->make_capsule(array) : nb::borrow(array));
  return {.data = const_cast<void*>(capsule.data()),
          .device = {capsule.device_type(), capsule.device_id()},
          .ndim = static_cast<std::int32_t>(capsule.ndim()),
          .dtype = capsule.dtype(),
          .shape = const_cast<std::int64_t*>(capsule.shape_ptr()),
          .strides = const_cast<std::int64_t*>(capsule.stride_ptr())};
}

DType element_type(nb::dlpack::dtype given) {
  struct Known {
    Code code;
    int bits;
    DType dtype;
  };
  static constexpr std::array<Known, 10> kKnown{{{Code::Float, 32, DType::f32},
                                                 {Code::Float, 64, DType::f64},
                                                 {Code::Float, 16, DType::f16},
                                                 {Code::Bfloat, 16, DType::bf16},
                                                 {Code::Complex, 64, DType::c64},
                                                 {Code::Complex, 128, DType::c128},
                                                 {Code::Int, 32, DType::i32},
                                                 {Code::Int, 64, DType::i64},
                                                 {Code::Bool, 8, DType::boolean},
                                                 {Code::Float8_E4M3FN, 8, DType::e4m3}}};
  for (const auto& [code, bits, dtype] : kKnown) {
    if (Code{given.code} == code && given.bits == bits && given.lanes == 1) return dtype;
  }
  throw Error(ErrorCode::invalid_type, "an array's elements, of " + std::to_string(given.bits) +
                                           " bits, have a type that structjit does not take");
}

Device device_of(const dltensor& tensor) {
  switch (tensor.device.device_type) {
    case nb::device::cpu::value:
    case nb::device::cuda_host::value: return Device::cpu();
    case nb::device::cuda::value:
    case nb::device::cuda_managed::value: return Device::cuda(tensor.device.device_id);
    default:
      throw Error(ErrorCode::invalid_argument, "an array is on neither the CPU nor an NVIDIA GPU");
  }
}

TensorView<void> view_of(const dltensor& tensor) {
  const auto rank = static_cast<std::size_t>(tensor.ndim);
  return {device_of(tensor), element_type(tensor.dtype),
          static_cast<char*>(tensor.data) + tensor.byte_offset, Dims(std::span(tensor.shape, rank)),
          Dims(std::span(tensor.strides, rank))};
}

Code code_of_kind(char numpy_kind) {
  switch (numpy_kind) {
    case 'c': return Code::Complex;
    case 'i': return Code::Int;
    case 'u': return Code::UInt;
    case 'b': return Code::Bool;
    default: return Code::Float;
  }
}

/// The package has checked that the strides are whole elements.
TensorView<void> view_of_cupy(nb::handle array) {
  static const auto kNames = [] {
    std::array<nb::handle, 8> names;
    std::ranges::transform(
        std::array{"data", "ptr", "device_id", "dtype", "kind", "itemsize", "shape", "strides"},
        names.begin(), PyUnicode_InternFromString);
    return names;
  }();
  const auto& [data, ptr, device_id, dtype, kind, itemsize, shape, strides] = kNames;
  const auto dims = [&](nb::handle name, std::int64_t unit) {
    Dims result;
    for (const nb::handle value : nb::cast<nb::tuple>(array.attr(name)))
      result.push_back(nb::cast<std::int64_t>(value) / unit);
    return result;
  };
  const nb::object memory = array.attr(data);
  const nb::object element = array.attr(dtype);
  const int bytes = nb::cast<int>(element.attr(itemsize));
  const Code code = code_of_kind(nb::str(element.attr(kind)).c_str()[0]);
  return {Device::cuda(nb::cast<int>(memory.attr(device_id))),
          element_type({static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(8 * bytes), 1}),
          std::bit_cast<void*>(nb::cast<std::uintptr_t>(memory.attr(ptr))), dims(shape, 1),
          dims(strides, bytes)};
}

TensorView<void> borrow(nb::handle array, nb::ndarray<nb::ro>& capsule) {
  const Reader* reader = reader_for(array);
  if (reader != nullptr && reader->make_capsule.is_none()) return view_of_cupy(array);
  return view_of(describe(array, reader, capsule));
}

}  // namespace

BorrowedArray::BorrowedArray(nb::handle array) : view_(borrow(array, capsule_)) {}

void bind_readers(nb::module_& module) {
  module.def("add_reader", add_reader, nb::arg("type"), nb::arg("make_capsule").none(),
             nb::arg("exchange").none() = nb::none(),
             "Arrays of `type` are read through the C table `exchange`, or else `make_capsule`, "
             "or else by the attributes that CuPy's have.");
}

}  // namespace structjit::python
