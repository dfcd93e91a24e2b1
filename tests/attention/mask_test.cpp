#include <set>

#include "tests/attention/call.hpp"
#include "tests/attention/scenario.hpp"

using namespace structjit;
using namespace structjit::testing;

namespace {

using Keeps = std::function<bool(std::int64_t matrix, std::int64_t row, std::int64_t column)>;

/// Both the lists by query and the transposed ones name exactly what is kept, in ascending order.
void check_lists(const Stream& stream, const BlockMask& mask, const Keeps& keeps) {
  const auto [tensor, numbers, function] = mask.args();
  const auto& layout = *static_cast<const detail::BlockMaskLayout*>(numbers.c.pointer);
  const TensorView<const void> view(mask.device(), DType::i32, tensor.c.tensor.data,
                                    {*tensor.c.tensor.shape}, {1});
  std::vector<std::int32_t> lists(view.shape()[0]);
  detail::download(stream, view, lists.data(), lists.size());
  const std::int64_t rows = layout.query_blocks;
  const std::int64_t lines = rows + layout.key_blocks;
  const std::int64_t all_lines = layout.batch * layout.heads * lines;
  std::int64_t wrong = 0;
  for (std::int64_t number = 0; number < all_lines; ++number) {
    const std::int64_t line = number % lines;
    std::vector<std::int32_t> expected;
    for (std::int32_t other = 0; other < (line < rows ? layout.key_blocks : rows); ++other) {
      if (line < rows ? keeps(number / lines, line, other)
                      : keeps(number / lines, other, line - rows)) {
        expected.push_back(other);
      }
    }
    const std::span listed =
        std::span(lists).subspan(2 * all_lines + lists[2 * number], lists[2 * number + 1]);
    wrong += std::ranges::equal(listed, expected) ? 0 : 1;
  }
  CHECK(wrong == 0);
}

std::vector<std::int32_t> random_lists(double sparsity, std::uint64_t seed) {
  return detail::random_blocks(4096, sparsity, seed, 16).lists;
}

}  // namespace

DEVICE_TEST("block masks: the patterns") {
  using Block = std::int64_t;
  // A window of 65 rounds up to two blocks of 64.
  check_lists(stream, BlockMask::local(stream, 1000, 65),
              [](Block, Block i, Block j) { return std::abs(i - j) <= 2; });
  check_lists(stream, BlockMask::causal_local(stream, 1000, 128, 32),
              [](Block, Block i, Block j) { return j <= i && j >= i - 4; });
  check_lists(stream, BlockMask::local_global(stream, 1000, 16, 17, 16),
              [](Block, Block i, Block j) { return i < 2 || j < 2 || std::abs(i - j) <= 1; });
  for (const Block stride : {Block{1}, Block{3}, std::numeric_limits<Block>::max()}) {
    check_lists(stream, BlockMask::strided(stream, 1000, stride),
                [&](Block, Block i, Block j) { return i == j || j % stride == 0; });
  }
  check_lists(stream, BlockMask::local(stream, 300, std::numeric_limits<Block>::max()),
              [](Block, Block, Block) { return true; });
  check_lists(stream, BlockMask::random(stream, 1000, 0, 1),
              [](Block, Block, Block) { return true; });
  check_lists(stream, BlockMask::random(stream, 1000, 1, 1),
              [](Block, Block i, Block j) { return i == j; });
  CHECK(BlockMask::local(stream, 0, 5).query_blocks() == 0);
  CHECK(BlockMask::local(stream, 129, 5, 128).key_blocks() == 2);
}

TEST_CASE("block masks: a random one follows its seed and its sparsity") {
  CHECK(random_lists(0.9, 1) == random_lists(0.9, 1));
  CHECK(random_lists(0.9, 1) != random_lists(0.9, 2));
  const double kept = (static_cast<double>(random_lists(0.9, 1).size()) - 4 * 256) / 2;
  CHECK(kept == doctest::Approx(256 + 0.1 * 256 * 255).epsilon(0.05));
}

TEST_CASE("block masks: a huge random one draws only the blocks that it keeps") {
  constexpr int kBlocks = 1 << 15;
  const detail::HostBlockMask mask = detail::random_blocks(kBlocks * 16, 0.9999, 3, 16);
  const double kept = (static_cast<double>(mask.lists.size()) - 4 * kBlocks) / 2;
  CHECK(kept == doctest::Approx(kBlocks + 1e-4 * kBlocks * kBlocks).epsilon(0.01));
  CHECK(mask.lists == detail::random_blocks(kBlocks * 16, 0.9999, 3, 16).lists);
}

DEVICE_TEST("block masks: from booleans, on the host and on the device") {
  std::mt19937_64 random(3);
  std::array<bool, std::size_t{2} * 3 * 45 * 70> flags{};
  for (bool& flag : flags) flag = random() % 3 == 0;
  const Buffer<bool> uploaded(stream, {std::ssize(flags)}, flags);
  for (const auto& [shape, strides] : {std::pair<Dims, Dims>{{2, 3, 45, 70}, {9450, 3150, 70, 1}},
                                       {{3, 70, 45}, {3150, 1, 70}},
                                       {{1, 1}, {1, 1}},
                                       {{5, 0}, {0, 1}}}) {
    const int rank = shape.size();
    const auto keeps = [&](std::int64_t matrix, std::int64_t row, std::int64_t column) {
      return flags[matrix * 3150 + row * strides[rank - 2] + column * strides[rank - 1]];
    };
    check_lists(stream,
                BlockMask::from_blocks(stream, {Device::cpu(), flags.data(), shape, strides}),
                keeps);
    check_lists(stream,
                BlockMask::from_blocks(stream, {stream.device(), uploaded.data(), shape, strides}),
                keeps);
  }
}

DEVICE_TEST(
    "block masks: from lists that are unsorted, repeat, and hold rubbish past their counts") {
  constexpr int kRows = 2 * 3 * 9;
  constexpr int kColumns = 50;
  constexpr int kCapacity = 40;
  std::mt19937_64 random(5);
  std::set<std::pair<std::int64_t, std::int64_t>> kept;
  const auto draw = [&] {
    std::vector<std::int32_t> counts;
    std::vector<std::int32_t> indices;
    for (int row = 0; row < kRows; ++row) {
      counts.push_back(static_cast<int>(random() % (kCapacity + 10)) - 5);
      for (int i = 0; i < kCapacity; ++i) {
        indices.push_back(static_cast<int>(random() % (kColumns + 10)) - 5);
        if (i < counts.back()) kept.emplace(row, indices.back());
      }
    }
    return std::pair{Buffer<std::int32_t>(stream, {2, 3, 9}, counts),
                     Buffer<std::int32_t>(stream, {2, 3, 9, kCapacity}, indices)};
  };
  const auto keeps = [&](std::int64_t matrix, std::int64_t row, std::int64_t column) {
    return kept.contains({matrix * 9 + row, column});
  };
  const auto [counts, indices] = draw();
  const KeyBlockLists partial{counts.view(), indices.view()};
  check_lists(stream, BlockMask::from_lists(stream, partial, {}, kColumns), keeps);
  const auto [full_counts, full_indices] = draw();
  check_lists(
      stream,
      BlockMask::from_lists(stream, partial, {{full_counts.view(), full_indices.view()}}, kColumns),
      keeps);
}

DEVICE_TEST("block masks: attention takes any of them, and a new one costs no compile") {
  using Block = std::int64_t;
  const auto check = [&](const BlockMask& mask, const KeepsBlock& keeps, bool causal = false) {
    check_attention(stream, {.dtype = DType::f16,
                             .queries = 400,
                             .block = 64,
                             .mask = &mask,
                             .keeps = keeps,
                             .mask_is_causal = causal});
  };
  const Buffer<std::int32_t> counts(stream, {1, 1, 7}, std::vector{2, 2, 2, 2, 2, 2, 0});
  const Buffer<std::int32_t> indices(stream, {2}, std::vector{5, 1});
  check(BlockMask::from_lists(
            stream, {counts.view(), {stream.device(), indices.data(), {1, 1, 7, 2}, {0, 0, 0, 1}}},
            {}, 7, 64),
        [](Block i, Block j) { return i < 6 && (j == 1 || j == 5); });
  const std::uint64_t compiles = stats().compiles;
  check(BlockMask::strided(stream, 400, 3), [](Block i, Block j) { return i == j || j % 3 == 0; });
  CHECK(stats().compiles == compiles);
  check(
      BlockMask::causal_local(stream, 400, 100), [](Block i, Block j) { return j >= i - 2; }, true);
}

DEVICE_TEST("block masks: bad arguments are explained") {
  const auto check = [](std::initializer_list<std::string_view> words, const auto& build) {
    check_error(ErrorCode::invalid_argument, words, build);
  };
  check({"block size is 48", "16, 32, 64 or 128"}, [&] { BlockMask::local(stream, 100, 1, 48); });
  check({"block size is 0"}, [&] { BlockMask::strided(stream, 100, 1, 0); });
  check({"length is -1"}, [&] { BlockMask::local(stream, -1, 1); });
  check({"window_size is -1"}, [&] { BlockMask::causal_local(stream, 100, -1); });
  check({"global_tokens is -2"}, [&] { BlockMask::local_global(stream, 100, 1, -2); });
  check({"stride is 0", "at least 1"}, [&] { BlockMask::strided(stream, 100, 0); });
  check({"sparsity is", "from 0 to 1"}, [&] { BlockMask::random(stream, 100, std::nan(""), 0); });

  check({"larger blocks"}, [&] { BlockMask::local(stream, 1 << 29, 1 << 29, 16); });
  check({"larger blocks"}, [&] { BlockMask::strided(stream, 1 << 29, 2, 16); });
  check({"larger blocks"}, [&] { BlockMask::random(stream, 1 << 29, 0.5, 0, 16); });

  const Buffer<bool> keep(stream.device(), {4});
  check({"keep has shape [4]", "query blocks"},
        [&] { BlockMask::from_blocks(stream, keep.view()); });
  const Buffer<std::int32_t> counts(stream.device(), {1, 1, 4});
  check({"indices has shape [1, 1, 4]", "one more axis"},
        [&] { BlockMask::from_lists(stream, {counts.view(), counts.view()}, {}, 4); });
  check({"2^31", "larger blocks"},
        [&] { BlockMask::from_lists(stream, {counts.view(), counts.view()}, {}, 1 << 29); });
}
