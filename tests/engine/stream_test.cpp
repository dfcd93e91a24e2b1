#include <atomic>
#include <cfenv>
#include <map>
#include <random>
#include <thread>

#include "runtime/engine/stream_state.hpp"
#include "tests/support/counting_scan.hpp"
#include "tests/support/testing.hpp"

using namespace structjit;
using namespace structjit::testing;

namespace {

class LimitedAllocator final : public Allocator {
 public:
  explicit LimitedAllocator(std::size_t limit) : limit_(limit) {}

  void* allocate(std::size_t bytes, const Stream& stream) override {
    if (bytes > limit_) return nullptr;
    largest = std::max(largest, bytes);
    Buffer<float> buffer(stream.device(), {static_cast<std::int64_t>(bytes / 4 + 1)});
    void* data = buffer.data();
    live.emplace(data, std::move(buffer));
    return data;
  }

  void deallocate(void* data, std::size_t /*bytes*/, const Stream& stream) noexcept override {
    stream.synchronize();
    live.erase(data);
  }

  std::map<void*, Buffer<float>> live;
  std::size_t largest = 0;

 private:
  std::size_t limit_;
};

}  // namespace

DEVICE_TEST(
    "streams: scratch comes from the caller's allocator, in the amount that was announced") {
  CountingScan scan(stream, 1, 1 << 19);
  const auto allocator = std::make_shared<LimitedAllocator>(1 << 20);
  const std::vector<CallInfo> calls = prepare(stream.with_allocator(allocator), std::ref(scan));
  CHECK(scan.is_untouched());
  CHECK(allocator->largest == 0);

  scan.count(stream.with_allocator(allocator));
  CHECK(allocator->largest > 0);
  CHECK(allocator->largest == calls.at(0).scratch_bytes);
  CHECK(allocator->live.empty());
}

DEVICE_TEST("streams: with no scratch a call fails whole, and with little it goes untuned") {
  const TemporaryFolder cache;
  const Stream tuned = stream.with_settings(cache.fresh_settings(TuneMode::quick));
  CountingScan scan(stream, 1, 1 << 19);
  CHECK(scan.count(tuned.with_allocator(std::make_shared<LimitedAllocator>(1 << 20))).tunings == 0);
  scan.reset();
  check_error(ErrorCode::out_of_memory, {"scratch"},
              [&] { scan(tuned.with_allocator(std::make_shared<LimitedAllocator>(0))); });
  CHECK(scan.is_untouched());
}

DEVICE_TEST("streams: bad buffers and settings are named") {
  Buffer<float> buffer(stream.device(), {2, 3});
  check_error(ErrorCode::invalid_argument, {"values has 5 elements", "[2, 3]"},
              [&] { buffer.upload(stream, std::vector<float>(5)); });
  check_error(ErrorCode::invalid_argument, {"[-1]"}, [&] { Buffer<float>(stream.device(), {-1}); });
  CHECK(Buffer<float>(stream.device(), {3, 0}).download(stream).empty());
  Settings negative = settings();
  negative.num_threads = -2;
  check_error(ErrorCode::invalid_argument, {"num_threads is -2"},
              [&] { (void)stream.with_settings(negative); });
}

TEST_CASE("streams: results do not depend on the threads that compute them") {
  const auto stream = stream_or_skip(DeviceKind::cpu);
  if (!stream) return;
  std::mt19937 random(9);
  std::vector<float> values(1 << 20);
  for (float& value : values) value = std::uniform_real_distribution<float>(0.99F, 1)(random);
  const Buffer<float> data(*stream, {1 << 20}, values);
  const auto result_on = [&](const Stream& on) {
    Buffer<float> y(on.device(), data.shape());
    linear_recurrence(on, data.view(), data.view(), y.view());
    return y.download(on);
  };

  const std::vector<float> expected = result_on(*stream);
  for (const int threads : {1, 3}) {
    Settings limited = settings();
    limited.num_threads = threads;
    CHECK((result_on(stream->with_settings(limited)) == expected));
  }
  int calls = 0;
  const auto backwards = [&](std::int64_t count, const auto& body) {
    ++calls;
    for (std::int64_t task = count; task > 0; --task) body(task - 1, task);
  };
  CHECK((result_on(stream->with_parallel_for(backwards)) == expected));
  CHECK(calls > 0);
}

TEST_CASE("streams: each call runs in its caller's rounding mode") {
  const auto stream = stream_or_skip(DeviceKind::cpu);
  if (!stream) return;
  const Dims shape{256, 4096};
  const Buffer<float> data(*stream, shape, std::vector(shape[0] * shape[1], 0.9999F));
  const auto result_with = [&](int rounding, int threads) {
    Settings own = settings();
    own.num_threads = threads;
    Buffer<float> y(stream->device(), shape);
    std::jthread([&] {
      std::fesetround(rounding);
      linear_recurrence(stream->with_settings(own), data.view(), data.view(), y.view());
      CHECK(std::fegetround() == rounding);
    }).join();
    return y.download(*stream);
  };
  const std::vector<float> upward = result_with(FE_UPWARD, 2);
  const std::vector<float> nearest = result_with(FE_TONEAREST, 2);
  CHECK((upward != nearest));
  CHECK((nearest == result_with(FE_TONEAREST, 1)));
  CHECK((upward == result_with(FE_UPWARD, 1)));
  CHECK((upward == result_with(FE_UPWARD, 2)));
}
