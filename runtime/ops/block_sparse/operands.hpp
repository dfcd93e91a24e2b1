#pragma once

#include "runtime/formats/schedule.hpp"
#include "runtime/ops/block_sparse/schema.hpp"

// What a call and a trial both hand to a Plan.
namespace structjit::ops::block_sparse {

struct Sparse {
  const PatternSummary& summary;
  const void* schedule;
  const void* values;
};

inline SpmmOperands spmm_operands(const Sparse& a, bool transposed, const kernels::Matrix& b,
                                  const kernels::Matrix& c, const kernels::Bias& bias,
                                  StreamK stream_k) {
  const ScheduleView schedule(a.summary, a.schedule);
  return {
      .arguments =
          {schedule.runs(transposed, false), schedule.links(transposed), a.values, b, c, bias, {}},
      .split_runs = schedule.runs(transposed, true),
      .side = transposed ? a.summary.sides[1] : a.summary.sides[0],
      .piece_length = a.summary.piece_length,
      .tiles = a.summary.tiles,
      .nonzeros = a.summary.nonzeros,
      .stream_k = stream_k};
}

inline SampledOperands sampled_operands(const Sparse& a, const kernels::Matrix& left,
                                        const kernels::Matrix& right) {
  const ScheduleView schedule(a.summary, a.schedule);
  return {{.groups = schedule.groups(),
           .group_count = static_cast<int>(a.summary.groups),
           .links = schedule.links(false),
           .rows = static_cast<int>(a.summary.rows),
           .columns = static_cast<int>(a.summary.columns),
           .left = left,
           .right = right,
           .values = const_cast<void*>(a.values),
           .tiles = a.summary.tiles}};
}

}  // namespace structjit::ops::block_sparse
