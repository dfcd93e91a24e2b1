// Both passes against float64. Each case keeps to few kernels, since a GPU's are slow to compile.

#include "runtime/engine/stream_state.hpp"
#include "tests/attention/scenario.hpp"

using namespace structjit;
using namespace structjit::testing;

namespace {

void check_bands(const Stream& stream, DType dtype, std::int64_t d) {
  check_attention_edges(stream, {.dtype = dtype, .d = d});
  check_attention_edges(stream, {.dtype = dtype, .d = d, .causal = true});
  check_attention_edges(stream, {.dtype = dtype, .d = d, .window = {70, 9}});
}

void check_blocks(const Stream& stream, DType dtype, std::int64_t d, int block) {
  check_attention_edges(stream, {.dtype = dtype, .d = d, .block = block});
  for (const MaskScope scope :
       {MaskScope::shared, MaskScope::batch, MaskScope::heads, MaskScope::both}) {
    check_attention(stream, {.dtype = dtype,
                             .d = d,
                             .batch = 2,
                             .key_heads = 2,
                             .group = 2,
                             .queries = 2 * block + 9,
                             .keys = 3 * block - 1,
                             .causal = scope == MaskScope::heads,
                             .block = block,
                             .scope = scope});
  }
  for (const AttentionWindow window :
       {AttentionWindow{-1, 0}, {2 * block + 5, 0}, {block, block}, {3, -1}}) {
    check_attention(stream, {.dtype = dtype,
                             .d = d,
                             .queries = 5 * block + 3,
                             .keys = 7 * block - 20,
                             .window = window,
                             .block = block});
  }
  check_attention(stream, {.dtype = dtype,
                           .d = d,
                           .queries = 300,
                           .keys = 400,
                           .causal = true,
                           .block = block,
                           .packed = {{300, 400}, {0, 7}, {131, 129}, {40, 0}, {17, 260}}});
}

void check_head_dim(const Stream& stream, DType dtype, std::int64_t d) {
  check_attention(
      stream,
      {.dtype = dtype, .d = d, .key_heads = 2, .queries = 140, .keys = 200, .causal = true});
}

void check_decoding(const Stream& stream, DType dtype, std::int64_t d) {
  for (const std::int64_t keys : {1, 100, 1500}) {
    for (const auto& [group, queries] : {std::pair{1, 1}, {4, 1}, {7, 2}, {2, 5}}) {
      check_attention(stream, {.dtype = dtype,
                               .d = d,
                               .batch = 2,
                               .key_heads = 2,
                               .group = group,
                               .queries = queries,
                               .keys = keys,
                               .causal = true,
                               .backward = false});
    }
  }
  for (const std::int64_t left : {-1, 700}) {
    check_attention(stream, {.dtype = dtype,
                             .d = d,
                             .batch = 4,
                             .group = 4,
                             .queries = 2,
                             .keys = 2000,
                             .causal = true,
                             .window = {left, -1},
                             .key_lengths = {2000, 0, 1, 1025},
                             .backward = false});
  }
  check_attention(stream, {.dtype = dtype,
                           .d = d,
                           .group = 3,
                           .queries = 4,
                           .keys = 1200,
                           .causal = true,
                           .packed = {{1, 1200}, {4, 2}, {0, 50}, {3, 700}},
                           .backward = false});
}

void check_lengths(const Stream& stream, DType dtype) {
  for (const bool causal : {false, true}) {
    // Lengths out of range are clamped.
    check_attention(stream, {.dtype = dtype,
                             .batch = 6,
                             .queries = 130,
                             .keys = 260,
                             .causal = causal,
                             .key_lengths = {260, 0, 129, 64, -5, 1 << 30}});
    check_attention(
        stream, {.dtype = dtype,
                 .key_heads = 2,
                 .group = 2,
                 .queries = 200,
                 .keys = 257,
                 .causal = causal,
                 .packed = {{1, 1}, {200, 130}, {0, 0}, {65, 257}, {9, 0}, {0, 33}, {128, 128}}});
  }
  check_attention(stream, {.dtype = dtype,
                           .queries = 150,
                           .keys = 300,
                           .window = {40, 3},
                           .key_lengths = {290, 5, 200},
                           .packed = {{150, 300}, {70, 70}, {3, 190}}});
}

/// The maximum lengths are too small, and then too large.
void check_wrong_hints(const Stream& stream, DType dtype) {
  for (const auto& [queries, keys] : {std::pair{1, 1}, {4, 300}, {70, 20}, {3000, 3000}}) {
    check_attention(stream, {.dtype = dtype,
                             .group = 2,
                             .queries = queries,
                             .keys = keys,
                             .causal = queries == 70,
                             .packed = {{8, 8}, {300, 530}, {0, 5}, {129, 1}}});
  }
}

void check_groups(const Stream& stream, DType dtype) {
  for (const std::int64_t group : {2, 3, 8, 71}) {
    check_attention(stream, {.dtype = dtype,
                             .key_heads = group < 8 ? 3 : 1,
                             .group = group,
                             .queries = 70,
                             .keys = 90,
                             .causal = true,
                             .heads_last = group % 2 == 1,
                             .grad_lse = true});
  }
}

void check_alibi(const Stream& stream, DType dtype) {
  check_attention(
      stream, {.dtype = dtype, .batch = 2, .key_heads = 2, .group = 2, .keys = 210, .alibi = true});
  check_attention(stream, {.dtype = dtype, .group = 3, .keys = 90, .causal = true, .alibi = true});
  for (const double scale : {-0.2, 0.0}) {
    check_attention(stream, {.dtype = dtype, .causal = true, .scale = scale});
  }
}

void check_softcap(const Stream& stream, DType dtype) {
  for (const double softcap : {0.7, 50.0, 1e6}) {
    check_attention(stream, {.dtype = dtype, .keys = 210, .causal = true, .softcap = softcap});
  }
  check_attention(stream, {.dtype = dtype, .window = {20, 20}, .scale = -0.3, .softcap = 2});
}

void check_placements(const Stream& stream, DType dtype) {
  for (const Placement placement : {Placement::padded, Placement::offset, Placement::transposed,
                                    Placement::flipped, Placement::sparse}) {
    check_attention(stream, {.dtype = dtype,
                             .batch = 2,
                             .key_heads = 2,
                             .group = 2,
                             .queries = 70,
                             .keys = 80,
                             .causal = true,
                             .key_lengths = {80, 75},
                             .placement = placement,
                             .grad_lse = true});
    check_attention(stream, {.dtype = dtype,
                             .key_heads = 2,
                             .queries = 70,
                             .keys = 80,
                             .packed = {{70, 80}, {5, 9}},
                             .placement = placement});
  }
}

void check_random_calls(const Stream& stream, DType dtype, int block) {
  std::mt19937_64 random(block);
  const auto up_to = [&](std::int64_t most) {
    return static_cast<std::int32_t>(random() % (most + 1));
  };
  for (int round = 0; round < 30; ++round) {
    AttentionScenario scenario{.dtype = dtype,
                               .batch = 1 + up_to(2),
                               .key_heads = 1 + up_to(1),
                               .group = 1 + up_to(2),
                               .queries = 65 + up_to(130),
                               .keys = up_to(300),
                               .causal = up_to(2) == 0,
                               .block = block,
                               .scope = static_cast<MaskScope>(up_to(3)),
                               .heads_last = up_to(1) == 0,
                               .grad_lse = true};
    if (up_to(1) == 0) scenario.window = {up_to(140) - 1, up_to(40) - 1};
    for (std::int64_t n = 0; n < scenario.batch; ++n) {
      if (round % 3 == 1) scenario.key_lengths.push_back(up_to(scenario.keys));
      if (round % 3 == 2)
        scenario.packed.emplace_back(up_to(scenario.queries), up_to(scenario.keys));
    }
    check_attention(stream, scenario);
  }
}

}  // namespace

DEVICE_TEST("attention: every band and edge in f32") { check_bands(stream, DType::f32, 64); }
DEVICE_TEST("attention: every band and edge in f16") { check_bands(stream, DType::f16, 64); }
DEVICE_TEST("attention: every band and edge in bf16") { check_bands(stream, DType::bf16, 128); }

DEVICE_TEST("attention: blocks of 16 in f16") { check_blocks(stream, DType::f16, 64, 16); }
DEVICE_TEST("attention: blocks of 32 in f32") { check_blocks(stream, DType::f32, 32, 32); }
DEVICE_TEST("attention: blocks of 64 in f16") { check_blocks(stream, DType::f16, 64, 64); }
DEVICE_TEST("attention: blocks of 128 in bf16") { check_blocks(stream, DType::bf16, 128, 128); }

DEVICE_TEST("attention: a head dimension of 8") { check_head_dim(stream, DType::f16, 8); }
DEVICE_TEST("attention: a head dimension of 40") { check_head_dim(stream, DType::f32, 40); }
DEVICE_TEST("attention: a head dimension of 72") { check_head_dim(stream, DType::bf16, 72); }
DEVICE_TEST("attention: a head dimension of 96") { check_head_dim(stream, DType::f16, 96); }
DEVICE_TEST("attention: a head dimension of 200") { check_head_dim(stream, DType::f16, 200); }
DEVICE_TEST("attention: a head dimension of 256 in bf16") {
  check_head_dim(stream, DType::bf16, 256);
}
DEVICE_TEST("attention: a head dimension of 256 in f32") {
  check_head_dim(stream, DType::f32, 256);
}

DEVICE_TEST("attention: decoding in bf16") { check_decoding(stream, DType::bf16, 128); }
DEVICE_TEST("attention: decoding in f32") { check_decoding(stream, DType::f32, 64); }

DEVICE_TEST("attention: a few queries, with odd head dimensions, any strides and every option") {
  for (const auto& [queries, d] : {std::pair{1, 40}, {2, 8}, {3, 256}, {7, 136}}) {
    for (const Placement placement : {Placement::offset, Placement::transposed}) {
      check_attention(stream, {.d = d,
                               .batch = 2,
                               .key_heads = 2,
                               .queries = queries,
                               .keys = 231,
                               .window = {100, 0},
                               .softcap = 3,
                               .alibi = true,
                               .key_lengths = {229, 1},
                               .placement = placement,
                               .backward = false});
    }
  }
}

DEVICE_TEST("attention: decoding under a block mask") {
  for (const MaskScope scope : {MaskScope::shared, MaskScope::both}) {
    check_attention(stream, {.dtype = DType::f16,
                             .batch = 2,
                             .group = 4,
                             .queries = 1,
                             .keys = 2100,
                             .block = 16,
                             .scope = scope,
                             .key_lengths = {2090, 700},
                             .backward = false});
  }
}

DEVICE_TEST("attention: key lengths and packed batches in f16") {
  check_lengths(stream, DType::f16);
}
DEVICE_TEST("attention: key lengths and packed batches in f32") {
  check_lengths(stream, DType::f32);
}
DEVICE_TEST("attention: maximum lengths are only hints in f16") {
  check_wrong_hints(stream, DType::f16);
}
DEVICE_TEST("attention: maximum lengths are only hints in f32") {
  check_wrong_hints(stream, DType::f32);
}
DEVICE_TEST("attention: grouped heads in f16") { check_groups(stream, DType::f16); }
DEVICE_TEST("attention: grouped heads in f32") { check_groups(stream, DType::f32); }
DEVICE_TEST("attention: ALiBi and any scale in f16") { check_alibi(stream, DType::f16); }
DEVICE_TEST("attention: ALiBi and any scale in f32") { check_alibi(stream, DType::f32); }
DEVICE_TEST("attention: a soft cap in bf16") { check_softcap(stream, DType::bf16); }
DEVICE_TEST("attention: a soft cap in f32") { check_softcap(stream, DType::f32); }
DEVICE_TEST("attention: any strides in f16") { check_placements(stream, DType::f16); }
DEVICE_TEST("attention: any strides in f32") { check_placements(stream, DType::f32); }
DEVICE_TEST("attention: any strides with narrow heads, whose copies take many rows") {
  AttentionScenario scenario{
      .dtype = DType::f16, .d = 16, .queries = 257, .keys = 129, .placement = Placement::offset};
  check_attention(stream, scenario);
  scenario.d = scenario.value_d = 40;
  scenario.packed = {{1, 7}, {257, 129}, {0, 0}, {30, 100}};
  check_attention(stream, scenario);
}
DEVICE_TEST("attention: random calls") { check_random_calls(stream, DType::f16, 0); }
DEVICE_TEST("attention: random calls with blocks") { check_random_calls(stream, DType::f16, 64); }

DEVICE_TEST("attention: enough sequences for the largest tiles") {
  check_attention(
      stream,
      {.dtype = DType::f16, .d = 32, .batch = 65, .key_heads = 5, .queries = 70, .causal = true});
}

TEST_CASE("attention: enough keys for each number of splits in the CPU's backward pass") {
  const auto stream = stream_or_skip(DeviceKind::cpu);
  if (!stream) return;
  for (const std::int64_t keys : {513, 770, 1090}) {
    check_attention(*stream, {.d = 24, .key_heads = 2, .group = 3, .queries = 71, .keys = keys});
    check_attention(*stream, {.d = 24, .queries = keys, .keys = keys, .causal = true});
  }
  AttentionScenario packed{.d = 24, .group = 2, .queries = 90, .keys = 1090};
  packed.packed = {{90, 1090}, {7, 0}, {0, 300}, {33, 65}};
  check_attention(*stream, packed);
}

DEVICE_TEST("attention: the fallbacks take any counts and alignment") {
  for (const std::size_t steps : {1, 2}) {
    const Stream general = with_fallback(stream, steps);
    const Placement placement = steps == 1 ? Placement::dense : Placement::offset;
    check_attention(
        general,
        {.dtype = DType::f16, .group = 4, .queries = 1, .keys = 600, .placement = placement});
    check_attention(
        general,
        {.dtype = DType::f16, .batch = 2, .queries = 300, .keys = 5, .placement = placement});
  }
}

DEVICE_TEST("attention: every option at once") {
  check_attention(stream, {.dtype = DType::f16,
                           .batch = 2,
                           .key_heads = 2,
                           .group = 2,
                           .keys = 230,
                           .causal = true,
                           .window = {100, -1},
                           .block = 32,
                           .scope = MaskScope::both,
                           .scale = 0.2,
                           .softcap = 3,
                           .alibi = true,
                           .key_lengths = {230, 170},
                           .heads_last = true,
                           .grad_lse = true});
}

DEVICE_TEST("attention: empty calls, and the narrowest and widest windows") {
  constexpr std::int64_t kHuge = std::numeric_limits<std::int64_t>::max();
  check_attention(stream, {.queries = 0, .keys = 70});
  check_attention(stream, {.queries = 70, .keys = 0});
  check_attention(stream, {.batch = 0});
  check_attention(stream, {.key_heads = 0});
  for (const AttentionWindow window : {AttentionWindow{0, 0}, {1, 0}, {0, -1}, {kHuge, kHuge}}) {
    check_attention(stream, {.keys = 140, .window = window});
  }
}
