// The family's errors, and its part in tuning and deploying.

#include "runtime/engine/operation.hpp"
#include "runtime/engine/selection.hpp"
#include "runtime/engine/session.hpp"
#include "tests/fft/scenario.hpp"
#include "tests/support/arena.hpp"

using namespace structjit;
using namespace structjit::testing;

namespace {

void check_trial(const Stream& stream, const std::string& json) {
  INFO(json);
  const StreamState& state = StreamState::of(stream);
  const DeviceScope scope(*state.backend, state.native_queue);
  const Problem problem = problem_from_json(json, operations());
  const Config first =
      problem.operation->candidates(bucket_of(problem), state.backend->target()).front();
  const cache::Record record = tune(stream, state.session(), problem, std::vector{first},
                                    std::chrono::steady_clock::now() + std::chrono::minutes(1));
  REQUIRE(record.attempts.size() == 1);
  CHECK(record.attempts.front().verdict == "");
}

}  // namespace

DEVICE_TEST("fft: bad arguments are named, and nothing is written") {
  Arena arena(stream);
  const auto x = arena.at(0);
  const auto y = arena.at(100);
  const auto refuses = [](std::initializer_list<std::string_view> words,
                          const std::function<void()>& call) {
    check_error(ErrorCode::invalid_argument, words, call);
  };
  refuses({"type is 5"}, [&] { dct(stream, x, y, {.type = 5}); });
  refuses({"n = 1", "type 1 needs 2"}, [&] { dct(stream, x, y, {.type = 1, .n = 1}); });
  refuses({"type 1 needs 1 to 8388607"}, [&] { dst(stream, x, y, {.type = 1, .n = 1 << 23}); });
  refuses({"axis is 2"}, [&] { dst(stream, x, y, {.axis = 2}); });
  refuses({"n = 0"}, [&] { dct(stream, x, y, {.n = 0}); });
  refuses({"y has shape [4, 8]", "[4, 9]"}, [&] { dct(stream, x, y, {.n = 9}); });
  refuses({"grad_y has shape"}, [&] { dst_backward(stream, x, y, {.n = 9}); });
  refuses({"y partly overlaps x"}, [&] { dct(stream, x, arena.at(1)); });
  check_error(ErrorCode::invalid_type, {"x is f32", "c64"},
              [&] { detail::call(stream, "fft", {{"x", x}, {"y", y}}); });

  refuses({"k has shape [4, 17]", "[4, 16]"},
          [&] { fftconv(stream, x, arena.at(200, {4, 17}), y); });
  refuses({"u has shape", "channels of k"}, [&] { fftconv(stream, x, arena.at(200, {3, 8}), y); });
  refuses({"skip has shape"},
          [&] { fftconv(stream, x, arena.at(200), y, {.skip = arena.at(300, {3})}); });
  refuses({"y overlaps k"}, [&] { fftconv(stream, x, y, y); });
  refuses({"grad_k_rev is given"},
          [&] { fftconv_backward(stream, y, x, arena.at(200), {.k_rev = arena.at(300)}); });
  refuses({"column has shape [7]"}, [&] { circulant_multiply(stream, arena.at(200, {7}), x, y); });
  refuses({"row has shape [7]"},
          [&] { toeplitz_multiply(stream, arena.at(200, {8}), arena.at(300, {7}), x, y); });

  const auto power = arena.at(100, {4, 5});
  refuses({"noverlap is 8", "nperseg"}, [&] { welch(stream, x, power, {.noverlap = 8}); });
  refuses({"nperseg is 9"}, [&] { welch(stream, x, power, {.nperseg = 9}); });
  refuses({"nfft is 7"}, [&] { welch(stream, x, power, {.nfft = 7}); });
  refuses({"fs is 0"}, [&] { welch(stream, x, power, {.fs = 0}); });
  refuses({"no samples"}, [&] { welch(stream, arena.at(0, {4, 0}), power); });
  refuses({"power has shape"}, [&] { welch(stream, x, y); });
  refuses({"grad_x overlaps x"}, [&] { welch_backward(stream, power, x, x); });
}

DEVICE_TEST("fft: the trials of the transforms agree with the kernels") {
  for (const char* kind :
       {"fft", "ifft", "rfft", "irfft", "dct2", "dct3", "dct4", "dst2", "dst3", "dst4"})
    check_trial(stream, concat(R"({"op":"fft","points":32,"signals":5,"kind":")", kind, "\"}"));
  check_trial(
      stream,
      R"({"op":"fft","kind":"irfft","padded":true,"interleaved":true,"points":32,"signals":5})");
  check_trial(stream, R"({"op":"fft","kind":"rfft","padded":true,"points":64,"signals":50})");
  check_trial(stream, R"({"op":"fft"})");
}

DEVICE_TEST("fft: the trials of several axes agree with the kernels") {
  for (const char* kind : {"fft", "ifft", "rfft", "irfft", "dct2", "dst3"}) {
    for (const char* more : {"", R"("planes":16,"channels":3,)"})
      check_trial(stream, concat(R"({"op":"fftn","items":3,"rows":16,"columns":16,)", more,
                                 R"("kind":")", kind, "\"}"));
  }
  check_trial(stream, R"({"op":"fftn","kind":"irfft","items":2,"rows":12,"columns":9})");
  check_trial(stream, R"({"op":"fftn","items":0,"rows":0})");
}

DEVICE_TEST("fft: the trials of the other operations agree with the kernels") {
  for (const char* pass : {"spectrum", "plain", "gelu", "gelu_gradient", "correlation"})
    check_trial(stream, concat(R"({"op":"fftconv","points":64,"batch":3,"channels":5,"pass":")",
                               pass, "\"}"));
  check_trial(stream, R"({"op":"welch","points":64,"signals":3,"segments":9})");
  for (const char* output : {"complex", "magnitude", "power"})
    check_trial(stream, concat(R"({"op":"stft","size":20,"frames":70,"output":")", output, "\"}"));
  for (const char* json : {R"({"op":"stft"})", R"({"op":"stft_steps"})", R"({"op":"type1_steps"})"})
    check_trial(stream, json);
  for (const char* json : {R"({"op":"fftconv"})", R"({"op":"welch"})", R"({"op":"fft_steps"})"})
    check_trial(stream, json);
}

TEST_CASE("fft: the number of threads changes no bit") {
  const auto stream = stream_or_skip(DeviceKind::cpu);
  if (!stream) return;
  std::mt19937_64 random(1);
  const RandomTensor x(*stream, DType::f32, {300, 1024}, random);
  const auto results = [&](int threads) {
    Settings own = settings();
    own.num_threads = threads;
    const Stream on = stream->with_settings(own);
    const TestTensor y(on, DType::f32, {300, 1024});
    const TestTensor power(on, DType::f32, {300, 33});
    detail::call(on, "dct", {{"x", x.input()}, {"y", y.view()}});
    detail::call(on, "fftconv", {{"u", y.input()}, {"k", x.input()}, {"y", y.view()}});
    detail::call(on, "welch", {{"x", y.input()}, {"power", power.view()}, {"nperseg", 64}});
    return power.read();
  };
  CHECK(results(1) == results(3));
}
