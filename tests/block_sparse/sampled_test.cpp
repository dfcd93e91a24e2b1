#include "tests/block_sparse/scenario.hpp"

using namespace structjit;
using namespace structjit::testing;
using namespace structjit::testing::sparse;

SPARSE_TEST("sampled product: row-major and column-major operands") {
  check_sampled(stream, scenario);
  scenario.first = scenario.second = Placement::transposed;
  check_sampled(stream, scenario);
}

SPARSE_TEST("sampled product: ragged shapes have zeros in their padding") {
  scenario.ragged = true;
  scenario.density = 0.9;
  scenario.units_down = scenario.units_across = 3;
  for (const std::int64_t n : {0, 8, 27, 1101}) {
    scenario.n = n;
    check_sampled(stream, scenario);
  }
}

SPARSE_TEST("sampled product: vectors, long rows and no tiles") {
  scenario.vector = true;
  check_sampled(stream, scenario);
  scenario.vector = false;
  scenario.n = 40;
  scenario.skewed = true;
  scenario.units_across = 21;
  scenario.density = 0.1;
  check_sampled(stream, scenario);
  scenario.skewed = false;
  scenario.density = 0;
  check_sampled(stream, scenario);
}

SPARSE_TEST("sampled product: every placement") {
  scenario.ragged = true;
  scenario.units_down = scenario.units_across = 3;
  scenario.density = 0.8;
  scenario.n = 43;
  for (const Placement placement : {Placement::padded, Placement::offset, Placement::transposed,
                                    Placement::flipped, Placement::sparse}) {
    for (const auto& [left, right] : {std::pair{placement, Placement::dense},
                                      {Placement::dense, placement},
                                      {placement, placement}}) {
      scenario.first = left;
      scenario.second = right;
      check_sampled(stream, scenario);
    }
  }
  scenario.values = Placement::offset;
  check_sampled(stream, scenario);
}

DEVICE_TEST("sampled product: the other 16-bit type") {
  for (const int tile : {1, 32, 128}) check_sampled(stream, {DType::bf16, tile});
  for (const int tile : {16, 64}) check_sampled(stream, {DType::f16, tile});
}
