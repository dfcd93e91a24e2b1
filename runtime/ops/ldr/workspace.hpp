#pragma once

#include <cstddef>
#include <deque>

#include <structjit/stream.hpp>

#include "runtime/backend.hpp"
#include "runtime/engine/scratch.hpp"
#include "runtime/ops/ldr/array.hpp"

namespace structjit::ops::ldr {

/// The stream and the scratch memory of one call. Its many arrays are cut from a few allocations.
class Workspace {
  struct Position {
    std::size_t chunk = 0;
    std::size_t offset = 0;
  };

 public:
  /// The arrays that are made while it lives end with it.
  class Scope {
   public:
    explicit Scope(Workspace& space) : space_(space), start_(space.next_) {}
    ~Scope() { space_.next_ = start_; }
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    Workspace& space_;
    Position start_;
  };

  /// `real` is f32 or f64.
  Workspace(const Stream& stream, DType real);

  [[nodiscard]] const Stream& stream() const { return stream_; }
  [[nodiscard]] bool is_on_gpu() const { return stream_.device().kind != DeviceKind::cpu; }

  /// Dense, and not yet written. Each throws an Error if memory is short.
  Array array(const Shape& shape, DType dtype);
  Array array(const Shape& shape) { return array(shape, real_); }
  /// Nothing, if `other` is absent.
  MaybeArray like(const MaybeArray& other) {
    return other ? MaybeArray(array(other->shape)) : std::nullopt;
  }

 private:
  struct Chunk {
    Chunk(const Stream& stream, std::size_t size) : memory(stream, size), bytes(size) {}

    Scratch memory;
    std::size_t bytes;
  };

  void* allocate(std::size_t bytes);

  const Stream& stream_;
  DType real_;
  DeviceScope device_scope_;
  std::deque<Chunk> chunks_;
  Position next_;
};

}  // namespace structjit::ops::ldr
