// Paged attention against float64. Each case keeps to few kernels.

#include "core/tensor_checks.hpp"
#include "runtime/engine/stream_state.hpp"
#include "tests/attention/paged_scenario.hpp"

using namespace structjit;
using namespace structjit::testing;

namespace {

using Sequences = PagedScenario::Sequences;
using Words = std::initializer_list<std::string_view>;

/// One of them is long enough to be split, and one is empty.
Sequences decodes(int batch) {
  Sequences all{{1, 3100}, {1, 0}, {1, 1}, {1, 1025}};
  for (int n = 4; n < batch; ++n) all.emplace_back(1, n * 67 % 300);
  return all;
}

/// Prompts, chunks, drafts and decodes. One has more queries than keys.
Sequences mixed() {
  return {{1, 2300}, {130, 130}, {0, 0},  {16, 1100}, {17, 2100}, {0, 40},
          {3, 257},  {70, 200},  {20, 7}, {1, 1},     {2, 0}};
}

void check_batches(const Stream& stream, PagedScenario scenario) {
  scenario.sequences = mixed();
  scenario.spare_tokens = 3;
  check_paged(stream, scenario);
  scenario.spare_tokens = 0;
  scenario.offsets = false;
  for (const int batch : {4, 19}) {
    scenario.sequences = decodes(batch);
    check_paged(stream, scenario);
  }
}

void check_page_size(const Stream& stream, std::int64_t size, PoolLayout layout) {
  check_batches(stream, {.key_heads = 2, .group = 4, .page_size = size, .layout = layout});
}

}  // namespace

DEVICE_TEST("paged attention: pages of 1 and of 3") {
  check_page_size(stream, 1, PoolLayout::nhd);
  check_page_size(stream, 3, PoolLayout::hnd);
}
DEVICE_TEST("paged attention: pages of 8") { check_page_size(stream, 8, PoolLayout::stacked); }
DEVICE_TEST("paged attention: pages of 16 and of 48") {
  check_page_size(stream, 16, PoolLayout::nhd);
  check_page_size(stream, 48, PoolLayout::hnd);
}
DEVICE_TEST("paged attention: pages of 256") {
  check_page_size(stream, 256, PoolLayout::nhd);
  check_page_size(stream, 256, PoolLayout::hnd);
}

DEVICE_TEST("paged attention: bf16, with no grouped heads") {
  check_batches(stream, {.dtype = DType::bf16, .d = 128, .key_heads = 2});
}
DEVICE_TEST("paged attention: f32, with an odd group") {
  check_batches(stream, {.dtype = DType::f32, .d = 40, .group = 3, .page_size = 48});
}
DEVICE_TEST("paged attention: a value width of its own") {
  check_batches(
      stream,
      {.dtype = DType::bf16, .d = 192, .value_d = 128, .group = 2, .layout = PoolLayout::stacked});
}
DEVICE_TEST("paged attention: FP8 pages with bf16") {
  check_batches(stream, {.dtype = DType::bf16, .d = 128, .group = 4, .fp8 = true});
}
DEVICE_TEST("paged attention: FP8 pages with f16 and with f32") {
  for (const DType dtype : {DType::f16, DType::f32}) {
    check_paged(stream, {.dtype = dtype,
                         .d = 48,
                         .key_heads = 2,
                         .group = 2,
                         .page_size = 3,
                         .sequences = mixed(),
                         .layout = PoolLayout::hnd,
                         .fp8 = true});
  }
}

DEVICE_TEST("paged attention: latent keys of 576, whose first 512 are the values") {
  PagedScenario scenario{.dtype = DType::bf16,
                         .d = 576,
                         .value_d = 512,
                         .group = 16,
                         .page_size = 64,
                         .sequences = {{1, 2100}, {2, 130}, {0, 5}, {19, 70}},
                         .latent = true};
  check_paged(stream, scenario);
  scenario.offsets = false;
  scenario.sequences = {{1, 2100}, {1, 0}, {1, 65}};
  check_paged(stream, scenario);
  scenario.sequences.resize(17, {1, 20});
  check_paged(stream, scenario);
}

DEVICE_TEST("paged attention: narrow latent keys, and latent keys in FP8") {
  const Sequences sequences{{1, 1200}, {2, 130}, {19, 70}};
  check_paged(
      stream,
      {.d = 96, .value_d = 64, .key_heads = 2, .group = 2, .sequences = sequences, .latent = true});
  check_paged(stream, {.dtype = DType::bf16,
                       .d = 576,
                       .value_d = 512,
                       .group = 16,
                       .page_size = 64,
                       .sequences = {{1, 300}, {1, 77}},
                       .offsets = false,
                       .fp8 = true,
                       .latent = true});
}

DEVICE_TEST("paged attention: windows, and no mask") {
  for (const AttentionWindow window :
       {AttentionWindow{0, 0}, {100, 0}, {2100, 0}, {37, 5}, {-1, -1}})
    check_batches(stream, {.group = 4, .causal = false, .window = window});
}

DEVICE_TEST("paged attention: sinks, a soft cap and ALiBi") {
  check_batches(stream, {.key_heads = 2, .group = 2, .softcap = 3, .alibi = true, .sinks = true});
}

DEVICE_TEST("paged attention: a score's function sees the query's position among the keys") {
  check_batches(stream, {.group = 4, .window = {1500, 0}, .sinks = true, .score_mod = true});
}

DEVICE_TEST("paged attention: batch invariance keeps the accuracy") {
  check_batches(stream, {.dtype = DType::bf16,
                         .key_heads = 2,
                         .group = 2,
                         .page_size = 48,
                         .sinks = true,
                         .batch_invariant = true});
}

DEVICE_TEST("paged attention: any strides outside the pools") {
  for (const Placement placement : {Placement::offset, Placement::transposed, Placement::flipped}) {
    check_paged(stream, {.key_heads = 2,
                         .group = 4,
                         .sequences = {{1, 300}, {70, 90}, {0, 3}, {4, 40}},
                         .spare_tokens = 2,
                         .placement = placement});
    check_paged(stream, {.key_heads = 2,
                         .group = 4,
                         .sequences = {{1, 300}, {1, 9}},
                         .offsets = false,
                         .placement = placement});
  }
}

DEVICE_TEST("paged attention: one long prompt, many short sequences, and empty calls") {
  check_paged(stream, {.group = 4, .sequences = {{1, 5}, {600, 610}}});
  Sequences many;
  for (int n = 0; n < 150; ++n) many.emplace_back(n % 7 == 0 ? n % 23 : 1, n == 77 ? 2500 : n % 40);
  check_paged(stream, {.group = 4, .sequences = many});
  check_paged(stream, {.group = 4, .sequences = {{0, 9}, {0, 0}}, .spare_tokens = 5});
  check_paged(stream, {.group = 4, .sequences = {{0, 9}}});
  check_paged(stream, {.group = 4, .offsets = false});
}

DEVICE_TEST("paged attention: the fallbacks take any counts and alignment") {
  check_batches(with_fallback(stream, 1), {.group = 3});
  check_paged(with_fallback(stream, 2), {.sequences = mixed(), .placement = Placement::offset});
}

DEVICE_TEST("paged attention: a page out of range is an error, or on a GPU reads as zeros") {
  for (const std::int64_t size : {3, 16, 256}) {
    const PagedScenario scenario{
        .key_heads = 2, .group = 4, .page_size = size, .sequences = mixed(), .lost_pages = true};
    if (stream.device().kind == DeviceKind::cuda) {
      check_batches(stream, scenario);
    } else {
      check_error(ErrorCode::invalid_argument, {"page_table[0, 1] is", "the pool has"},
                  [&] { PagedCall(stream, scenario).run(stream); });
    }
  }
}

DEVICE_TEST("paged attention: whatever lengths and offsets hold, nothing outside is touched") {
  std::mt19937_64 random(3);
  const bool on_gpu = stream.device().kind == DeviceKind::cuda;
  const auto numbers = [&](const Dims& shape, std::uint64_t end, bool is_wild) {
    std::vector<std::int32_t> values(element_count(shape));
    for (std::int32_t& value : values)
      value = static_cast<std::int32_t>(is_wild && random() % 4 == 0 ? random() : random() % end);
    if (!is_wild) std::ranges::sort(values);
    return Buffer<std::int32_t>(stream, shape, values);
  };
  TestTensor q(stream, DType::f16, {100, 4, 64});
  std::array pools{TestTensor(stream, DType::f16, {9, 16, 1, 64}),
                   TestTensor(stream, DType::f16, {9, 16, 1, 64})};
  for (TestTensor* input : {&q, &pools.front(), &pools.back()})
    input->write(random_values(input->size(), random));
  TestTensor out(stream, DType::f16, {100, 4, 64});
  for (int round = 0; round < 20; ++round) {
    // A CPU refuses lengths, offsets and pages that are out of range.
    const std::array given{numbers({20, 8}, 9, on_gpu), numbers({20}, 129, on_gpu),
                           numbers({21}, 101, on_gpu)};
    const auto call = [&](const Stream& on) {
      detail::call(on, "paged_attention",
                   {{"q", q.input()},
                    {"k_pages", pools[0].input()},
                    {"v_pages", pools[1].input()},
                    {"page_table", given[0].view()},
                    {"key_lengths", given[1].view()},
                    {"query_offsets", given[2].view()},
                    {"out", out.view()}});
    };
    for_each_candidate(stream, call, call);
    CHECK(out.read().size() == out.size());
  }
}

DEVICE_TEST("paged attention: bad arguments are explained, and nothing is written") {
  const Device device = stream.device();
  const Buffer<f16> q(device, {2, 4, 64});
  Buffer<f16> out(stream, {2, 4, 64}, std::vector(512, f16(7.F)));
  const Buffer<f16> keys(device, {5, 16, 2, 64});
  const Buffer<f16> values(device, {5, 16, 2, 64});
  const Buffer<std::int32_t> table(stream, {2, 3}, std::vector<std::int32_t>(6));
  const Buffer<std::int32_t> lengths(stream, {2}, std::vector{1, 1});
  const Buffer<std::int32_t> four(stream, {4}, std::vector<std::int32_t>(4));
  const PagedCache good{keys.view().untyped(), values.view().untyped(), table.view(),
                        lengths.view()};
  const auto check = [&](Words words, const auto& change, const PagedAttentionOptions& options = {},
                         ErrorCode code = ErrorCode::invalid_argument) {
    PagedCache cache = good;
    change(cache);
    check_error(code, words,
                [&] { paged_attention(stream, q.view(), cache, out.view(), options); });
  };
  const auto pools = [&](const Dims& shape, const Dims& strides = {}) {
    return [&, shape, strides](PagedCache& cache) {
      for (TensorView<const void>* pool : {&cache.k_pages, &cache.v_pages})
        *pool = {device, DType::f16, pool->data(), shape,
                 strides.size() > 0 ? strides : contiguous_strides(shape)};
    };
  };
  const auto as_is = [](PagedCache&) {};
  check({"k_pages has shape [80, 2, 64]", "[pages, page size, key heads, d]"}, pools({80, 2, 64}));
  check({"k_pages has shape [5, 16, 2, 32]", "head dimension of q"}, pools({5, 16, 2, 32}));
  check({"q has 4 heads and k_pages has 3"}, pools({2, 16, 3, 64}));
  check({"k_pages has shape [5, 0, 2, 64]", "one token at least"}, pools({5, 0, 2, 64}));
  check({"v_pages has a head dimension of 60", "multiple of 8"}, [&](PagedCache& cache) {
    cache.v_pages = {device, DType::f16, values.data(), {5, 16, 2, 60}, values.view().strides()};
  });
  check(
      {"v_pages is bf16", "f16"},
      [&](PagedCache& cache) {
        cache.v_pages = {device, DType::bf16, values.data(), values.shape(),
                         values.view().strides()};
      },
      {}, ErrorCode::invalid_type);
  check({"page_table has shape [4]"}, [&](PagedCache& cache) { cache.page_table = four.view(); });
  check({"key_lengths has shape [4]", "needs [2]"},
        [&](PagedCache& cache) { cache.key_lengths = four.view(); });
  check({"q has 2 tokens and page_table 4 rows", "query_offsets"}, [&](PagedCache& cache) {
    cache.page_table = {device, four.data(), {4, 1}};
    cache.key_lengths = four.view();
  });
  check({"query_offsets has shape [4]", "needs [3]"}, as_is, {.query_offsets = four.view()});
  check({"k_scale is 2", "not of e4m3"}, [](PagedCache& cache) { cache.k_scale = 2; });
  check({"v_scale is 0", "positive"}, [](PagedCache& cache) { cache.v_scale = 0; });
  check({"window is (-2, -1)"}, as_is, {.window = {-2, -1}});
  if (device.kind == DeviceKind::cuda) {
    check({"k_pages has strides", "in place"}, pools({2, 16, 2, 64}, {4096, 256, 128, 2}));
  } else {
    const Buffer<std::int32_t> longer(stream, {2}, std::vector{1, 49});
    check({"key_lengths[1] is 49", "0 to 48"},
          [&](PagedCache& cache) { cache.key_lengths = longer.view(); });
    const Buffer<std::int32_t> past(stream, {3}, std::vector{0, 1, 9});
    check({"query_offsets[2] is 9", "2 tokens"}, as_is, {.query_offsets = past.view()});
    const Buffer<std::int32_t> falling(stream, {3}, std::vector{0, 2, 1});
    check({"query_offsets[2] is 1", "must not fall"}, as_is, {.query_offsets = falling.view()});
  }
  CHECK(
      std::ranges::all_of(out.download(stream), [](f16 x) { return static_cast<float>(x) == 7; }));
}

TEST_CASE("paged attention: the CPU reads pools of any strides") {
  const auto stream = stream_or_skip(DeviceKind::cpu);
  if (!stream) return;
  for (const std::int64_t group : {4, 16})
    check_paged(*stream, {.key_heads = 2,
                          .group = group,
                          .page_size = 3,
                          .sequences = {{1, 300}, {40, 90}},
                          .layout = PoolLayout::transposed});
}
