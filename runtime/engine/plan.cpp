#include "runtime/engine/plan.hpp"

#include <algorithm>
#include <limits>

#include "core/arithmetic.hpp"
#include "core/text.hpp"

namespace structjit {

void* Launcher::scratch(std::int64_t bytes) {
  constexpr std::int64_t kAlignment = 256;
  if (bytes == 0) return nullptr;
  // An allocator promises less alignment than that, so each piece has room to move up.
  const auto start =
      reinterpret_cast<std::intptr_t>(scratch_) + static_cast<std::intptr_t>(scratch_bytes_);
  const std::size_t offset =
      scratch_bytes_ + static_cast<std::size_t>(round_up(start, kAlignment) - start);
  scratch_bytes_ += static_cast<std::size_t>(round_up(bytes, kAlignment) + kAlignment);
  return scratch_ == nullptr ? nullptr : static_cast<char*>(scratch_) + offset;
}

void Launcher::fill(void* data, std::uint8_t byte, std::int64_t bytes) {
  if (backend_ == nullptr || bytes == 0) return;
  backend_->fill(*queue_, data, byte, static_cast<std::size_t>(bytes));
}

void Launcher::describe(const TensorBox& box, kernels::TensorMap& map) {
  if (backend_ != nullptr) backend_->describe(box, &map);
}

void Launcher::launch(std::size_t kernel, Grid grid, const void* arguments) {
  if (kind_ == DeviceKind::cuda && grid.blocks > std::numeric_limits<std::int32_t>::max()) {
    fail(ErrorCode::invalid_argument, "the call needs ", grid.blocks,
         " thread blocks, but a GPU takes 2^31 - 1 at most; split the batch");
  }
  if (backend_ == nullptr || grid.blocks == 0) return;
  backend_->launch(*queue_, kernels_[kernel], grid, arguments);
}

void Launcher::run_workers(int count, const std::function<void(int, Launcher&)>& work) {
  if (backend_ == nullptr) return;
  const Queue alone{.num_threads = 1};
  backend_->run_workers(*queue_, count, [&](int worker) {
    Launcher own(*backend_, alone, 1, kernels_, nullptr);
    work(worker, own);
  });
}

std::size_t Plan::add(Kernel kernel) {
  const auto position = static_cast<std::size_t>(
      std::ranges::find(kernels_, kernel.source, &Kernel::source) - kernels_.begin());
  if (position == kernels_.size()) kernels_.push_back(std::move(kernel));
  return position;
}

}  // namespace structjit
