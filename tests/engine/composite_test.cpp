#include <functional>
#include <map>

#include "tests/support/testing.hpp"

using namespace structjit;
using namespace structjit::testing;

namespace {

using Call = std::function<void(const Stream&)>;

/// Calls that several Problems serve.
std::map<std::string, Call> composite_calls(const Stream& stream) {
  const auto tensor = [&](const Dims& shape) {
    const auto size = static_cast<std::size_t>(shape[0] * shape[1]);
    return std::make_shared<Buffer<float>>(stream, shape, std::vector<float>(size, 1));
  };
  const auto x = tensor({2, 16});
  const auto taps = tensor({2, 16});
  const auto y = tensor({2, 16});
  const auto power = tensor({2, 5});
  return {{"fftconv", [=](const Stream& on) { fftconv(on, x->view(), taps->view(), y->view()); }},
          {"welch", [=](const Stream& on) { welch(on, x->view(), power->view(), {.nperseg = 8}); }},
          {"ldr", [=](const Stream& on) {
             ldr_multiply(on, toeplitz_like(taps->view(), taps->view()), x->view(), y->view());
           }}};
}

std::string log_of(const Stream& stream, const Call& call) {
  const auto text = std::make_shared<std::string>();
  set_log_callback([=](LogLevel, std::string_view message) { *text += message; });
  set_log_level(LogLevel::info);
  call(stream);
  stream.synchronize();
  set_log_level(LogLevel::warning);
  set_log_callback(nullptr);
  return *text;
}

class CountingAllocator final : public Allocator {
 public:
  void* allocate(std::size_t bytes, const Stream& stream) override {
    total_bytes += bytes;
    const auto floats = static_cast<std::int64_t>(bytes / sizeof(float) + 1);
    return buffers_.emplace_back(stream.device(), Dims{floats}).data();
  }

  void deallocate(void* /*data*/, std::size_t /*bytes*/, const Stream& stream) noexcept override {
    stream.synchronize();
  }

  std::size_t total_bytes = 0;

 private:
  std::vector<Buffer<float>> buffers_;
};

}  // namespace

DEVICE_TEST("composite: all of a call's kernels are compiled before its first Problem is served") {
  for (const auto& [name, call] : composite_calls(stream)) {
    CAPTURE(name);
    const TemporaryFolder cache;
    const std::string text = log_of(stream.with_settings(cache.fresh_settings()), call);
    CHECK(text.find(" takes ") < text.rfind(" takes "));
    CHECK(text.find("compiling ") < text.rfind("compiling "));
    CHECK(text.rfind("compiling ") < text.find(" takes "));
  }
}

DEVICE_TEST(
    "composite: a first call takes no more scratch, and reports no more, than a later one") {
  const TemporaryFolder cache;
  for (const auto& [name, call] : composite_calls(stream)) {
    CAPTURE(name);
    const Stream fresh = stream.with_settings(cache.fresh_settings());
    const auto usage = [&, &call = call] {
      const auto allocator = std::make_shared<CountingAllocator>();
      const std::size_t problems = prepare(fresh.with_allocator(allocator), call).size();
      return std::pair(problems, allocator->total_bytes);
    };
    const auto first = usage();
    CHECK(first.first > 1);
    CHECK(first == usage());
  }
}
