// Inputs with known results, on which attention kernels are apt to fail.

#include <cstring>
#include <numeric>

#include "runtime/engine/stream_state.hpp"
#include "tests/attention/call.hpp"
#include "tests/attention/scenario.hpp"

using namespace structjit;
using namespace structjit::testing;

namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

float zero(std::int64_t /*row*/) { return 0; }
float own_number(std::int64_t row) { return static_cast<float>(row); }
float scrambled(std::int64_t row) { return static_cast<float>(row * 7919 % 101) / 128 - 0.4F; }

template <class T>
bool same_bits(const std::vector<T>& a, const std::vector<T>& b) {
  return a.size() == b.size() && std::memcmp(a.data(), b.data(), a.size() * sizeof(T)) == 0;
}

template <class T>
void check_row_with_no_key(const Stream& stream) {
  // The second block of queries keeps nothing. Only the first query has a gradient.
  RowsCall<T> call(stream, {1, 1, 17, 64}, 2, [](std::int64_t row) { return 2 + 2 * row; });
  call.grad_out = call.filled(call.q.shape(), [](std::int64_t row) { return row % 16 == 0; });
  constexpr std::array kKeep{true, false};
  const BlockMask mask = BlockMask::from_blocks(stream, {Device::cpu(), kKeep.data(), {2, 1}}, 16);
  call.check_passes(
      {.mask = &mask},
      [&] {
        CHECK(call.wrong_in(call.out, [](std::int64_t row) { return row < 16 ? 3 : 0; }) == 0);
        CHECK(call.lse.download(stream).back() == -kInfinity);
      },
      [&] {
        CHECK(call.wrong_in(call.grad_v, [](std::int64_t) { return 0.5; }, 1e-6) == 0);
        CHECK(call.wrong_in(call.grad_q, zero) == 0);
        CHECK(call.wrong_in(call.grad_k, zero) == 0);
      });
}

template <class T>
void check_length_past_a_block(const Stream& stream) {
  const double tolerance = tolerance_of(dtype_of<T>);
  RowsCall<T> call(stream, {1, 1, 1025, 64}, 1025, own_number);
  std::vector<double> tails(1026);
  for (int row = 1024; row >= 0; --row) tails[row] = tails[row + 1] + 1.0 / (row + 1);
  REQUIRE(std::reduce(tails.begin(), tails.end()) == doctest::Approx(1025));
  call.check_passes(
      {.causal = true},
      [&] {
        CHECK(call.wrong_in(call.out, [](std::int64_t row) { return row / 2.0; }, tolerance) == 0);
      },
      [&] {
        CHECK(call.wrong_in(
                  call.grad_v, [&](std::int64_t row) { return tails[row]; }, tolerance) == 0);
        CHECK(call.wrong_in(call.grad_q, zero) == 0);
        CHECK(call.wrong_in(call.grad_k, zero) == 0);
      });
}

template <class T>
void check_huge_scores(const Stream& stream) {
  // The scores reach 10^10 and differ by millions, so each query takes its last key alone.
  RowsCall<T> call(stream, {1, 1, 300, 64}, 300, own_number);
  call.q = call.filled(call.q.shape(), [](std::int64_t row) { return 60000 - 32 * row; });
  call.k = call.filled(call.k.shape(), [](std::int64_t row) { return 96 * row; });
  call.check_passes({.causal = true},
                    [&] { CHECK(call.wrong_in(call.out, own_number, 2e-3) == 0); });

  // These dot products are exact in any order, so every backward kernel sees the forward's scores.
  call.q = call.filled(call.q.shape(), [](std::int64_t) { return 49152; });
  call.check_passes(
      {.causal = true}, [&] { CHECK(call.wrong_in(call.out, own_number, 2e-3) == 0); },
      [&] { CHECK(call.wrong_in(call.grad_v, [](std::int64_t) { return 1; }, 2e-3) == 0); });
}

}  // namespace

DEVICE_TEST("attention: a row with no key in f16") { check_row_with_no_key<f16>(stream); }
DEVICE_TEST("attention: a row with no key in f32") { check_row_with_no_key<float>(stream); }
DEVICE_TEST("attention: a length just past a block in f16") {
  check_length_past_a_block<f16>(stream);
}
DEVICE_TEST("attention: a length just past a block in f32") {
  check_length_past_a_block<float>(stream);
}
DEVICE_TEST("attention: huge scores in f16") { check_huge_scores<f16>(stream); }
DEVICE_TEST("attention: huge scores in f32") { check_huge_scores<float>(stream); }

DEVICE_TEST("attention: a batch beyond the limit of a grid's second axis") {
  const auto value = [](std::int64_t row) { return static_cast<float>(row % 251); };
  RowsCall<f16> call(stream, {65536, 1, 1, 8}, 1, value);
  call.check_passes(
      {}, [&] { CHECK(call.wrong_in(call.out, value) == 0); },
      [&] { CHECK(call.wrong_in(call.grad_v, [](std::int64_t) { return 1; }) == 0); });
}

DEVICE_TEST("attention: weights are normalised over the whole row, not block by block") {
  RowsCall<f16> call(stream, {1, 1, 128, 64}, 128, scrambled);
  const BlockMask mask = BlockMask::local(stream, 128, 64);
  call.check_passes(
      {.mask = &mask},
      [&] { CHECK(call.lse.download(stream)[0] == doctest::Approx(std::log(128))); },
      [&] { CHECK(call.wrong_in(call.grad_v, [](std::int64_t) { return 1; }, 1e-3) == 0); });
}

DEVICE_TEST("attention: a causal mask hides later keys inside a block") {
  RowsCall<f16> call(stream, {1, 1, 2, 64}, 2, own_number);
  const BlockMask mask = BlockMask::causal_local(stream, 2, 128);
  block_sparse_attention(stream, call.q.view(), call.k.view(), call.v.view(), call.out.view(),
                         mask);
  CHECK(call.wrong_in(call.out, [](std::int64_t row) { return row / 2.0; }) == 0);
}

DEVICE_TEST("attention: local_attention is exact to the token") {
  RowsCall<float> call(stream, {1, 1, 200, 64}, 200, own_number);
  for (const bool causal : {false, true}) {
    local_attention(stream, call.q.view(), call.k.view(), call.v.view(), call.out.view(), 70,
                    causal);
    const auto middle = [&](int row) {
      return (std::max(row - 70, 0) + std::min(row + (causal ? 0 : 70), 199)) / 2.0;
    };
    CHECK(call.wrong_in(call.out, middle, 1e-5) == 0);
  }
}

DEVICE_TEST("attention: NaN in a block reaches only the blocks that keep it") {
  // Each block keeps itself alone, and every second one is NaN throughout.
  const auto in_clean_blocks = [](float value) {
    return [=](std::int64_t row) { return row / 16 % 2 == 0 ? value : std::nanf(""); };
  };
  RowsCall<f16> call(stream, {1, 1, 320, 64}, 320, in_clean_blocks(2));
  call.q = call.filled(call.q.shape(), in_clean_blocks(0));
  call.k = call.filled(call.q.shape(), in_clean_blocks(0));
  call.grad_out = call.filled(call.q.shape(), in_clean_blocks(1));
  const BlockMask mask = BlockMask::local(stream, 320, 0, 16);
  call.check_passes(
      {.mask = &mask}, [&] { CHECK(call.wrong_in(call.out, in_clean_blocks(2)) == 0); },
      [&] {
        CHECK(call.wrong_in(call.grad_q, in_clean_blocks(0)) == 0);
        CHECK(call.wrong_in(call.grad_k, in_clean_blocks(0)) == 0);
        CHECK(call.wrong_in(call.grad_v, in_clean_blocks(1), 1e-3) == 0);
      });
}

DEVICE_TEST("attention: length 131072 with a window needs memory linear in the length") {
  constexpr std::int64_t kLength = 131072;
  constexpr int kWidth = 128;
  const auto value = [](std::int64_t row) { return static_cast<float>(row % 1024); };
  RowsCall<f16> call(stream, {1, 1, kLength, 64}, kLength, value);
  std::vector<double> means(kLength);
  std::vector<double> weights(kLength);
  for (std::int64_t row = 0; row < kLength; ++row) {
    const std::int64_t count = std::min<std::int64_t>(row + 1, kWidth);
    for (std::int64_t key = row + 1 - count; key <= row; ++key) {
      means[row] += value(key) / static_cast<double>(count);
      weights[key] += 1 / static_cast<double>(count);
    }
  }
  const AttentionOptions options{.causal = true, .window = {kWidth - 1, 0}};
  for (const CallInfo& info : prepare(stream, [&](const Stream& on) {
         call.forward(on, options);
         call.backward(on, options);
       })) {
    CHECK(info.scratch_bytes <= 2 * call.q.size() * sizeof(float));
  }
  call.check_passes(
      options,
      [&] {
        CHECK(call.wrong_in(call.out, [&](std::int64_t row) { return means[row]; }, 2e-3) == 0);
      },
      [&] {
        CHECK(
            call.wrong_in(call.grad_v, [&](std::int64_t row) { return weights[row]; }, 2e-3) == 0);
        CHECK(call.wrong_in(call.grad_q, zero) == 0);
      });
  CHECK(detail::local_blocks(kLength, kWidth, 0, true, 64).lists.size() < 16 * kLength / 64);
}

DEVICE_TEST("attention: key lengths are read at each call") {
  RowsCall<f16> call(stream, {2, 1, 1, 64}, 1024, [](std::int64_t row) { return row % 1024; });
  Buffer<std::int32_t> lengths(stream.device(), {2});
  const AttentionOptions options{.causal = true, .key_lengths = lengths.view()};
  REQUIRE(prepare(stream, [&](const Stream& on) { call.forward(on, options); }).size() == 1);
  const Stats before = stats();
  for (const std::int32_t length : {1, 2, 513, 1024}) {
    const std::vector both{length, 1025 - length};
    lengths.upload(stream, both);
    call.forward(stream, options);
    CHECK(call.wrong_in(
              call.out, [&](std::int64_t row) { return (both[row] - 1) / 2.0; }, 1e-3) == 0);
  }
  CHECK(stats().compiles + stats().disk_hits == before.compiles + before.disk_hits);
}

DEVICE_TEST("attention: a repeatable backward gives the same bits, and any gradient alone") {
  RowsCall<f16> call(stream, {1, 2, 700, 64}, 700, scrambled);
  call.q = call.filled(call.q.shape(), scrambled);
  call.k = call.filled(call.k.shape(), [](std::int64_t row) { return scrambled(row * 3); });
  call.forward(stream, {});
  const auto repeatable = [&](const Stream& on) { call.backward(on, {}, {.repeatable = true}); };
  for_each_candidate(stream, repeatable, [&](const Stream& on) {
    repeatable(on);
    using Gradients = AttentionGradients<f16>;
    for (const auto& [all, member] : {std::pair{&call.grad_q, &Gradients::q},
                                      {&call.grad_k, &Gradients::k},
                                      {&call.grad_v, &Gradients::v}}) {
      for (int round = 0; round < 5; ++round) {
        Buffer<f16> alone = call.poisoned(all->shape());
        Gradients gradients;
        gradients.*member = alone.view();
        attention_backward(on, call.grad_out.view(), call.q.view(), call.k.view(), call.v.view(),
                           call.out.view(), call.lse.view(), gradients, {}, {.repeatable = true});
        CHECK(same_bits(alone.download(stream), all->download(stream)));
      }
    }
  });

  Settings deterministic = settings();
  deterministic.deterministic = true;
  const auto calls = prepare(stream.with_settings(deterministic),
                             [&](const Stream& on) { call.backward(on, {}); });
  CHECK(calls.at(0).problem.find(R"("repeatable":true)") != std::string::npos);
}

TEST_CASE("attention: the number of threads changes no bit") {
  const auto stream = stream_or_skip(DeviceKind::cpu);
  if (!stream) return;
  const auto results = [&](int threads) {
    Settings own = settings();
    own.num_threads = threads;
    RowsCall<float> call(stream->with_settings(own), {2, 2, 700, 64}, 700, scrambled);
    call.q = call.filled(call.q.shape(), scrambled);
    call.k = call.filled(call.k.shape(), scrambled);
    call.forward(call.stream, {.causal = true});
    call.backward(call.stream, {.causal = true});
    return std::array{call.out.download(*stream), call.grad_q.download(*stream),
                      call.grad_k.download(*stream), call.grad_v.download(*stream)};
  };
  CHECK(results(1) == results(4));
}

DEVICE_TEST("attention: rows that lie past 2^31 elements") {
  constexpr std::int64_t kStride = (std::int64_t{1} << 31) + 1024;
  const StreamState& state = StreamState::of(stream);
  const DeviceScope scope(*state.backend, state.native_queue);
  // The host's memory is only reserved, since little of it is touched.
  if (state.backend->available_memory() < std::size_t{5} << 30) {
    skip("it needs 5 GiB of free memory");
    return;
  }
  Buffer<f16> memory(stream.device(), {kStride + 1024});
  const auto row = [&](std::int64_t start) {
    return TensorView<f16>(stream.device(), memory.data() + start, {64}).untyped();
  };
  const auto view = [&](std::int64_t start) {
    return TensorView<f16>(stream.device(), memory.data() + start, {1, 1, 2, 64},
                           {0, 0, kStride, 1});
  };
  for (const std::int64_t token : {0, 1}) {
    detail::upload(stream, std::vector(64, f16(0.F)).data(), 64, row(token * kStride));
    detail::upload(stream, std::vector(64, f16(token == 0 ? 2.F : 6.F)).data(), 64,
                   row(token * kStride + 64));
  }
  attention(stream, view(0), view(0), view(64), view(128), {.causal = true});
  std::vector<f16> second(64);
  detail::download(stream, row(kStride + 128), second.data(), 64);
  CHECK(static_cast<float>(second.back()) == 4);
}

DEVICE_TEST("attention: whatever offsets and lists hold, nothing outside the tensors is touched") {
  std::mt19937_64 random(9);
  const auto wild = [&](std::int64_t count) {
    std::vector<std::int32_t> values(count);
    for (std::int32_t& value : values) {
      const std::uint64_t end = random() % 2 == 0 ? 6 : 300;
      value = static_cast<std::int32_t>(random() % 4 == 0 ? random() : random() % end);
    }
    return Buffer<std::int32_t>(stream, {count}, values);
  };
  const auto rows = [&] { return TestTensor(stream, DType::f16, {250, 2, 64}); };
  TestTensor input = rows();
  input.write(random_values(input.size(), random));
  const std::array outputs{rows(), rows(), rows(), rows(),
                           TestTensor(stream, DType::f32, {2, 250})};
  const auto& [out, grad_q, grad_k, grad_v, lse] = outputs;
  for (int round = 0; round < 20; ++round) {
    const std::array numbers{wild(5), wild(5), wild(4), wild(200)};
    const detail::BlockMaskLayout layout{1, 1, 4, 4, 64};
    const auto run = [&](const Stream& on, const char* pass,
                         std::initializer_list<detail::Arg> own) {
      detail::call(on, pass,
                   {{"q", input.input()},
                    {"k", input.input()},
                    {"v", input.input()},
                    {"mask_lists", numbers[3].view()},
                    {"mask_layout", detail::integers_of(layout)},
                    {"causal", round % 2 == 0},
                    {"key_lengths", numbers[2].view()},
                    {"query_offsets", numbers[0].view()},
                    {"key_offsets", numbers[1].view()},
                    {"max_query_length", 200},
                    {"max_key_length", 256},
                    {"out", out.view()},
                    {"lse", lse.view()},
                    detail::Arg::group(own)});
    };
    const auto forward = [&](const Stream& on) { run(on, "attention", {}); };
    const auto backward = [&](const Stream& on) {
      run(on, "attention_backward",
          {{"grad_out", input.input()},
           {"grad_q", grad_q.view()},
           {"grad_k", grad_k.view()},
           {"grad_v", grad_v.view()}});
    };
    for_each_candidate(stream, forward, forward);
    for_each_candidate(stream, backward, backward);
    for (const TestTensor& output : outputs) CHECK(output.read().size() == output.size());
  }
}
