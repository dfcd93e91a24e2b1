#pragma once

#include <utility>

#include "runtime/engine/stream_state.hpp"

namespace structjit::benchmark {

/// Stands before a device's back end, and counts a call's work in place of queueing it. What time
/// the call still takes is the library's own. The call must have run on the device before.
class IdleBackend final : public Backend {
 public:
  explicit IdleBackend(const Stream& stream) : state_(StreamState::of(stream)) {
    device_ = std::exchange(state_.backend, this);
  }

  [[nodiscard]] Stream stream() const { return state_.to_stream(); }
  [[nodiscard]] std::int64_t launches() const { return launches_; }

  void launch(const Queue& /*queue*/, const LoadedKernel& /*kernel*/, Grid /*grid*/,
              const void* /*arguments*/) override {
    ++launches_;
  }
  void fill(const Queue& /*queue*/, void* /*to*/, std::uint8_t /*value*/,
            std::size_t /*bytes*/) override {
    ++launches_;
  }
  void copy(const Queue& /*queue*/, void* /*to*/, const void* /*from*/,
            std::size_t /*bytes*/) override {
    ++launches_;
  }

  /// Nothing touches the memory, so any aligned address will do.
  void* allocate_scratch(const Queue& /*queue*/, std::size_t /*bytes*/) override {
    return reinterpret_cast<void*>(kAlignment);  // NOLINT(performance-no-int-to-ptr)
  }
  void free_scratch(const Queue& /*queue*/, void* /*memory*/) noexcept override {}

  const Target& target() override { return device_->target(); }
  [[nodiscard]] int processors() const override { return device_->processors(); }
  [[nodiscard]] std::size_t cache_bytes() const override { return device_->cache_bytes(); }
  Queue borrow_queue(void* handle) override { return device_->borrow_queue(handle); }
  std::shared_ptr<void> create_native_stream() override { return device_->create_native_stream(); }
  std::shared_ptr<void> allocate_buffer(std::size_t bytes) override {
    return device_->allocate_buffer(bytes);
  }
  bool enter(const Queue& queue) override { return device_->enter(queue); }
  void leave() noexcept override { device_->leave(); }
  void outside_capture(const std::function<void()>& work) override {
    device_->outside_capture(work);
  }
  bool is_capturing(const Queue& queue) override { return device_->is_capturing(queue); }
  void retain_in_graph(const Queue& /*queue*/, std::shared_ptr<void> /*owned*/) override {}
  LoadedKernel load(const KernelInstance& kernel, const Binary& binary) override {
    return device_->load(kernel, binary);
  }
  std::size_t available_memory() override { return device_->available_memory(); }
  void synchronize(const Queue& queue) override { device_->synchronize(queue); }
  double time(const Queue& queue, const std::function<void()>& work) override {
    return device_->time(queue, work);
  }

 private:
  static constexpr std::size_t kAlignment = 256;

  StreamState state_;
  Backend* device_ = nullptr;
  std::int64_t launches_ = 0;
};

}  // namespace structjit::benchmark
