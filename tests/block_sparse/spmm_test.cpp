#include "runtime/engine/stream_state.hpp"
#include "tests/block_sparse/scenario.hpp"

using namespace structjit;
using namespace structjit::testing;
using namespace structjit::testing::sparse;

namespace {

void check_both_ways(const Stream& stream, Scenario scenario) {
  for (const bool transpose : {false, true}) {
    scenario.transpose = transpose;
    check_spmm(stream, scenario);
  }
}

Scenario column_major(Scenario scenario) {
  scenario.first = scenario.second = Placement::transposed;
  return scenario;
}

/// A few block rows and columns are far longer than the rest.
Scenario skewed(Scenario scenario) {
  scenario.units_down = scenario.units_across = scenario.tile == 16 ? 40 : 20;
  scenario.density = 0.04;
  scenario.skewed = true;
  scenario.n = 72;
  return scenario;
}

void check_stream_k(const Stream& stream, Scenario scenario) {
  for (const StreamK stream_k : {StreamK::on, StreamK::off, StreamK::automatic}) {
    scenario.stream_k = stream_k;
    check_spmm(stream, scenario);
  }
}

}  // namespace

SPARSE_TEST("spmm: row-major operands") { check_both_ways(stream, scenario); }

SPARSE_TEST("spmm: column-major operands") { check_both_ways(stream, column_major(scenario)); }

SPARSE_TEST("spmm: the other 16-bit type") {
  const bool is_float = scenario.dtype == DType::f32;
  const bool usual_is_f16 = scenario.tile != 16 && scenario.tile != 64;
  scenario.dtype = usual_is_f16 ? DType::bf16 : DType::f16;
  scenario.transpose = is_float;
  check_spmm(stream, scenario);
  scenario.vector = true;
  check_spmm(stream, scenario);
}

SPARSE_TEST("spmm: ragged shapes") {
  scenario.ragged = true;
  check_both_ways(stream, scenario);
  scenario.units_down = scenario.units_across = 1;
  scenario.density = 1;
  check_both_ways(stream, scenario);
}

SPARSE_TEST("spmm: few dense columns") {
  scenario.ragged = true;
  for (const std::int64_t n : {0, 2, 8, 27}) {
    scenario.n = n;
    check_spmm(stream, scenario);
  }
}

SPARSE_TEST("spmm: many dense columns") {
  scenario.units_down = 3;
  scenario.units_across = 4;
  for (const std::int64_t n : {512, 1101}) {
    scenario.n = n;
    check_spmm(stream, scenario);
  }
}

DEVICE_TEST("spmm: a large result") {
  for (const DType dtype : {DType::f32, DType::bf16}) {
    check_spmm(stream, {.dtype = dtype,
                        .units_down = 33,
                        .units_across = 3,
                        .ragged = true,
                        .n = 1120,
                        .bias = BiasAlong::columns});
  }
}

SPARSE_TEST("spmm: every placement") {
  scenario.ragged = true;
  scenario.units_down = scenario.units_across = 3;
  scenario.density = 0.8;
  scenario.n = 131;
  for (const Placement placement : {Placement::padded, Placement::offset, Placement::transposed,
                                    Placement::flipped, Placement::sparse}) {
    for (const auto& [b, c] : {std::pair{placement, Placement::dense},
                               {Placement::dense, placement},
                               {placement, placement}}) {
      scenario.first = b;
      scenario.second = c;
      check_spmm(stream, scenario);
    }
  }
  scenario.values = Placement::offset;
  check_spmm(stream, scenario);
}

SPARSE_TEST("spmm: no tiles, no rows or no columns") {
  scenario.bias = BiasAlong::columns;
  scenario.density = 0;
  check_spmm(stream, scenario);
  scenario.units_across = 0;
  check_both_ways(stream, scenario);
}

SPARSE_TEST("spmm: skewed rows, with and without Stream-K") {
  check_stream_k(stream, skewed(scenario));
  scenario = skewed(scenario);
  scenario.transpose = scenario.ragged = true;
  scenario.bias = BiasAlong::columns;
  scenario.activation = Activation::relu;
  check_stream_k(stream, scenario);
}

SPARSE_TEST("spmm: skewed rows and column-major operands") {
  scenario.bias = BiasAlong::rows;
  scenario.activation = Activation::gelu;
  check_stream_k(stream, column_major(skewed(scenario)));
}

SPARSE_TEST("spmm: a bias for each row or column") {
  scenario.ragged = true;
  scenario.bias = BiasAlong::rows;
  scenario.activation = Activation::silu;
  check_spmm(stream, scenario);
  scenario.ragged = false;
  scenario.bias = BiasAlong::columns;
  scenario.wide_bias = true;
  scenario.activation = Activation::sigmoid;
  check_spmm(stream, column_major(scenario));
}

SPARSE_TEST("spmm: the row route") {
  scenario.route = SparseRoute::rows;
  scenario.fill = 0.1;
  scenario.ragged = true;
  check_both_ways(stream, scenario);
  scenario.fill = 1;
  check_spmm(stream, scenario);
}

SPARSE_TEST("spmm: the row route with skewed rows, a bias and column-major operands") {
  scenario = skewed(scenario);
  scenario.route = SparseRoute::rows;
  scenario.fill = 0.1;
  scenario.bias = BiasAlong::rows;
  scenario.activation = Activation::tanh;
  check_stream_k(stream, scenario);
  check_spmm(stream, column_major(scenario));
}

SPARSE_TEST("spmv: both ways") {
  scenario.vector = true;
  check_both_ways(stream, scenario);
  scenario.ragged = true;
  check_both_ways(stream, scenario);
  scenario.vector = false;
  scenario.n = 1;
  check_spmm(stream, scenario);
}

SPARSE_TEST("spmv: every placement, with a bias") {
  scenario.vector = scenario.ragged = true;
  scenario.bias = BiasAlong::rows;
  scenario.activation = Activation::relu;
  for (const Placement placement : {Placement::offset, Placement::flipped, Placement::sparse}) {
    scenario.first = scenario.second = placement;
    check_spmm(stream, scenario);
  }
  scenario.values = Placement::offset;
  check_spmm(stream, scenario);
  scenario.density = 0;
  check_spmm(stream, scenario);
}

SPARSE_TEST("spmv: skewed rows, on both routes") {
  scenario = skewed(scenario);
  scenario.vector = true;
  check_stream_k(stream, scenario);
  scenario.route = SparseRoute::rows;
  scenario.fill = 0.1;
  scenario.ragged = true;
  scenario.stream_k = StreamK::on;
  check_both_ways(stream, scenario);
}

SPARSE_TEST("spmm: a bundle's most general kernel") {
  const Stream general = with_fallback(stream, 9);
  scenario.ragged = true;
  check_spmm(general, scenario);
  check_spmm(general, column_major(scenario));
  check_sampled(general, scenario);
  check_sampled(general, column_major(scenario));
  scenario.vector = true;
  check_spmm(general, scenario);
  check_sampled(general, scenario);
}

DEVICE_TEST("spmm: every activation in f32") {
  for (const Activation activation : {Activation::relu, Activation::gelu, Activation::silu,
                                      Activation::tanh, Activation::sigmoid}) {
    check_spmm(stream, {.n = 16, .activation = activation});
  }
}

DEVICE_TEST("spmm: every activation in f16") {
  for (const Activation activation : {Activation::relu, Activation::gelu, Activation::silu,
                                      Activation::tanh, Activation::sigmoid}) {
    check_spmm(stream, {.dtype = DType::f16, .tile = 64, .n = 16, .activation = activation});
  }
}
