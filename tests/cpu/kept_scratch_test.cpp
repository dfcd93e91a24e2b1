#include "runtime/cpu/kept_scratch.hpp"

#include <algorithm>
#include <atomic>
#include <span>
#include <thread>

#include "tests/support/testing.hpp"

using namespace structjit;

TEST_CASE("kept scratch: the block is used again, but not while it is lent") {
  const Stream stream(Device::cpu());
  const auto scratch = cpu::kept_scratch();
  void* block = scratch->allocate(4096, stream);
  void* nested = scratch->allocate(64, stream);
  CHECK(nested != block);
  scratch->deallocate(nested, 64, stream);
  nested = scratch->allocate(64, stream);
  CHECK(nested != block);
  scratch->deallocate(block, 4096, stream);
  CHECK(scratch->allocate(100, stream) == block);
  scratch->deallocate(block, 100, stream);
  scratch->deallocate(nested, 64, stream);
}

TEST_CASE("kept scratch: threads that share a stream never share memory") {
  const Stream stream(Device::cpu());
  const auto scratch = cpu::kept_scratch();
  std::atomic<int> overwritten{0};
  const auto work = [&](char mark) {
    for (std::size_t bytes = 16; bytes < 32000; bytes += 16) {
      const std::span own(static_cast<char*>(scratch->allocate(bytes, stream)), bytes);
      std::ranges::fill(own, mark);
      if (bytes % 1024 == 0) std::this_thread::yield();
      overwritten += std::ranges::count(own, mark) != std::ssize(own);
      scratch->deallocate(own.data(), bytes, stream);
    }
  };
  {
    const std::jthread first(work, 1);
    const std::jthread second(work, 2);
    work(3);
  }
  CHECK(overwritten == 0);
}
