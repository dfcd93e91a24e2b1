#pragma once

#include <stdexcept>
#include <string>
#include <system_error>

#include <structjit/export.hpp>

namespace structjit {

enum class ErrorCode {
  invalid_argument,    ///< A wrong shape, device, pointer, overlap or setting.
  invalid_type,        ///< Element types that the operation does not take.
  unsupported_layout,  ///< A layout that no kernel takes, even from dense copies.
  unavailable,         ///< A back end, driver or compiler is missing or too old.
  out_of_memory,
  compile_failed,
  cache_miss,    ///< A kernel is needed that is not cached, and the JIT is off.
  device_error,  ///< The driver reported a failure.
};

/// What every failing call throws. A call that rejects its arguments has written nothing.
class STRUCTJIT_API Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message) : std::runtime_error(message), code_(code) {}

  [[nodiscard]] ErrorCode code() const noexcept { return code_; }

 private:
  ErrorCode code_;
};

/// The system would not open, read or write a file that the caller named.
class STRUCTJIT_API FileError : public Error {
 public:
  FileError(const std::string& message, std::error_code cause)
      : Error(ErrorCode::invalid_argument, message), cause_(cause) {}

  [[nodiscard]] std::error_code cause() const noexcept { return cause_; }

 private:
  std::error_code cause_;
};

}  // namespace structjit
