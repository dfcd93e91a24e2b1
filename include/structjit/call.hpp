#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <type_traits>

#include <structjit/structjit.h>
#include <structjit/export.hpp>
#include <structjit/stream.hpp>
#include <structjit/tensor.hpp>

// The typed calls go through sj_call, so no struct of options crosses into the library.
namespace structjit::detail {

inline sj_device c_device(Device device) {
  return {static_cast<std::int32_t>(device.kind), device.index};
}

/// An sj_arg that refers to a C++ value, which must outlive it.
struct Arg {
  sj_arg c;

  template <class T>
  Arg(const char* name, const TensorView<T>& view)
      : Arg(name, {view.data(), c_device(view.device()), static_cast<std::int32_t>(view.dtype()),
                   view.rank(), view.shape().begin(), view.strides().begin()}) {
    if (view.strides().size() != view.rank()) {
      throw Error(ErrorCode::invalid_argument,
                  std::string(name) + " needs one stride for each axis of its shape");
    }
  }
  Arg(const char* name, const sj_tensor& tensor) : c{name, SJ_TENSOR, 0, 0, nullptr, tensor} {}

  template <class T>
    requires std::integral<T> || std::is_enum_v<T>
  Arg(const char* name, T value)
      : c{name, SJ_INTEGER, static_cast<std::int64_t>(value), 0, nullptr, {}} {}
  Arg(const char* name, double value) : c{name, SJ_REAL, 0, value, nullptr, {}} {}
  Arg(const char* name, std::span<const std::int64_t> values)
      : c{name, SJ_INTEGERS, std::ssize(values), 0, values.data(), {}} {}

  /// These three may be absent.
  Arg() : c{} {}
  template <class T>
  Arg(const char* name, const T* value) : Arg(value != nullptr ? Arg(name, *value) : Arg()) {}
  template <class T>
  Arg(const char* name, const std::optional<T>& value) : Arg(name, value ? &*value : nullptr) {}

  /// Several as one.
  static Arg group(std::span<const Arg> args) {
    Arg all;
    all.c = {nullptr, SJ_GROUP, std::ssize(args), 0, args.data(), {}};
    return all;
  }

  /// Absent if there are no parts.
  static Arg list(const char* name, std::span<const Arg> parts) {
    Arg all;
    if (!parts.empty()) all.c = {name, SJ_LIST, std::ssize(parts), 0, parts.data(), {}};
    return all;
  }

  static Arg text(const char* name, const char* value) {
    Arg own;
    own.c = sj_text_arg(name, value);
    return own;
  }
};

static_assert(sizeof(Arg) == sizeof(sj_arg) && std::is_standard_layout_v<Arg>);

/// A struct whose members are all std::int64_t.
template <class Struct>
std::span<const std::int64_t> integers_of(const Struct& members) {
  return {reinterpret_cast<const std::int64_t*>(&members), sizeof(Struct) / sizeof(std::int64_t)};
}

/// Throws what made this thread's latest C call fail.
[[noreturn]] STRUCTJIT_API void throw_last_error();

inline void call(const Stream& stream, const char* operation, const Arg& args) {
  if (sj_call(reinterpret_cast<const sj_stream*>(&stream), operation, &args.c, 1) != SJ_OK)
    throw_last_error();
}

inline void call(const Stream& stream, const char* operation, std::initializer_list<Arg> args) {
  call(stream, operation, Arg::group(args));
}

}  // namespace structjit::detail
