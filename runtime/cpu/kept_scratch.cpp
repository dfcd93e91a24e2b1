#include "runtime/cpu/kept_scratch.hpp"

#include <atomic>
#include <cstdlib>

namespace structjit::cpu {
namespace {

class KeptScratch final : public Allocator {
 public:
  KeptScratch() = default;
  KeptScratch(const KeptScratch&) = delete;
  KeptScratch& operator=(const KeptScratch&) = delete;
  ~KeptScratch() override { std::free(block_); }

  void* allocate(std::size_t bytes, const Stream& /*stream*/) override {
    constexpr std::size_t kMostKept = 64 << 20;
    if (bytes > kMostKept || is_lent_.exchange(true, std::memory_order_acquire))
      return from_heap(bytes);
    if (bytes > capacity_) {
      // Forgotten first, since the heap may give its address to another thread's call.
      std::free(block_.exchange(nullptr));
      block_ = from_heap(bytes);
      capacity_ = block_ != nullptr ? bytes : 0;
    }
    void* block = block_;
    if (block == nullptr) is_lent_.store(false, std::memory_order_release);
    return block;
  }

  void deallocate(void* data, std::size_t /*bytes*/, const Stream& /*stream*/) noexcept override {
    if (data == block_) {
      is_lent_.store(false, std::memory_order_release);
    } else {
      std::free(data);
    }
  }

 private:
  static void* from_heap(std::size_t bytes) {
    constexpr std::size_t kCacheLine = 64;
    void* data = nullptr;
    return posix_memalign(&data, kCacheLine, bytes) == 0 ? data : nullptr;
  }

  std::atomic<bool> is_lent_{false};
  std::atomic<void*> block_{nullptr};
  std::size_t capacity_ = 0;  ///< Only the borrower reads it.
};

}  // namespace

std::shared_ptr<Allocator> kept_scratch() { return std::make_shared<KeptScratch>(); }

}  // namespace structjit::cpu
