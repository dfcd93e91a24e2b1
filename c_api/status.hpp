#pragma once

#include <cxxabi.h>

#include <span>

#include <structjit/structjit.h>
#include <structjit/stream.hpp>

#include "core/text.hpp"

// What all the C functions share.
namespace structjit::c_api {

/// Keeps the exception that is being handled as this thread's latest failure.
sj_status keep_failure() noexcept;

/// No exception leaves a C function.
template <class Body>
sj_status guarded(const Body& body) {
  try {
    body();
    return SJ_OK;
#ifdef __GLIBCXX__
  } catch (const abi::__forced_unwind&) {
    throw;  // The thread is being cancelled.
#endif
  } catch (...) {
    return keep_failure();
  }
}

template <class T>
T& given(T* pointer, std::string_view name) {
  if (pointer == nullptr) fail(ErrorCode::invalid_argument, name, " is null");
  return *pointer;
}

template <class T>
std::span<const T> given(const T* first, std::size_t count, std::string_view name) {
  return {count == 0 ? first : &given(first, name), count};
}

/// An sj_stream is a Stream.
inline const Stream& stream_of(const sj_stream* stream) {
  return given(reinterpret_cast<const Stream*>(stream), "stream");
}

Settings changed(Settings all, const sj_arg* changes, std::size_t count);

}  // namespace structjit::c_api
