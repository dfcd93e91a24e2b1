#include <functional>
#include <map>

#include "tests/support/testing.hpp"

using namespace structjit;
using namespace structjit::testing;

namespace {

using Call = std::function<void(const Stream&)>;

/// Calls that several Problems serve.
std::map<std::string, Call> nested_calls(const Stream& stream) {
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
    requests.push_back(bytes);
    const auto floats = static_cast<std::int64_t>(bytes / sizeof(float) + 1);
    return buffers_.emplace_back(stream.device(), Dims{floats}).data();
  }

  void deallocate(void* /*data*/, std::size_t /*bytes*/, const Stream& stream) noexcept override {
    stream.synchronize();
  }

  std::vector<std::size_t> requests;

 private:
  std::vector<Buffer<float>> buffers_;
};

}  // namespace

DEVICE_TEST("nesting: all of a call's kernels are compiled before its first Problem is served") {
  for (const auto& [name, call] : nested_calls(stream)) {
    CAPTURE(name);
    const TemporaryFolder cache;
    const std::string text = log_of(stream.with_settings(cache.fresh_settings()), call);
    CHECK(text.find(" takes ") < text.rfind(" takes "));
    CHECK(text.find("compiling ") < text.rfind("compiling "));
    // ldr_multiply has no kernel of its own, and is served before its children are known.
    const std::size_t children =
        text.starts_with(R"({"op":"ldr_multiply")") ? text.find(" takes ") + 1 : 0;
    CHECK(text.rfind("compiling ") < text.find(" takes ", children));
  }
}

DEVICE_TEST("nesting: a call's Problems share one piece of scratch, which prepare announces") {
  const TemporaryFolder cache;
  for (const auto& [name, call] : nested_calls(stream)) {
    CAPTURE(name);
    const auto allocator = std::make_shared<CountingAllocator>();
    const Stream fresh = stream.with_settings(cache.fresh_settings()).with_allocator(allocator);
    const std::vector<CallInfo> problems = prepare(fresh, call);
    REQUIRE(problems.size() > 1);
    CHECK(allocator->requests.empty());
    call(fresh);
    CHECK(allocator->requests == std::vector{problems[0].scratch_bytes});
  }
}
