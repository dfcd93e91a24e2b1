#pragma once

#include <cstddef>

#include <structjit/stream.hpp>

namespace structjit {

/// Memory from the stream's allocator, or else from the device's pool, given back in stream order.
/// It lives inside a DeviceScope, and no longer than the stream.
class Scratch {
 public:
  /// Throws an Error if there is not enough.
  Scratch(const Stream& stream, std::size_t bytes);
  ~Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  [[nodiscard]] void* data() const { return data_; }

 private:
  const Stream& stream_;
  std::size_t bytes_;
  Allocator* allocator_ = nullptr;
  void* data_ = nullptr;
};

}  // namespace structjit
